// The sandbox and the gateway must agree on what noise is.
export { after, labelled, NOISE_RULES, type Noise, type NoiseRule, noiseReader, START } from "../sidecar/link/noise.js";
