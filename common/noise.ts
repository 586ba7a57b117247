// The sandbox and the gateway must agree on what noise is.
export { after, type Noise, type NoiseRule, noiseReader, START } from "../sidecar/link/noise.js";
