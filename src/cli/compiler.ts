import { setFlagsFromString } from "node:v8";

/**
 * V8 11, which is Node 20's, optimizes a function after a few hundred calls. That takes up to 50 ms each, which code that
 * runs once a turn repays only after thousands of turns. Later releases have a cheaper tier for such code.
 */
export function optimizeOnlyHotCode(): void {
  if (process.versions.v8.startsWith("11.3.")) setFlagsFromString("--interrupt-budget=1000000");
}
