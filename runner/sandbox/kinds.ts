// Every kind of sandbox, one to a line, under the name that --sandbox takes. See remote/kind.ts to add one.
export { akernel } from "./akernel/kind.js";
export { docker } from "./docker/kind.js";
export { e2b } from "./e2b/kind.js";
export { kubernetes } from "./kubernetes/kind.js";
export { local } from "./local/kind.js";
