import { setFlagsFromString } from "node:v8";

/** For Node 20's V8, on which these were measured. Later ones have other flags, and a cheaper compiler for warm code. */
export function tuneV8(): void {
  if (!process.versions.v8.startsWith("11.3.")) return;
  // It would optimize a function after a few hundred calls, which code that runs once a turn repays only after thousands.
  setFlagsFromString("--interrupt-budget=350000");
  // Sockets' buffers count against the heap's room to grow. With a tenth, long prompts start a full collection every few turns.
  setFlagsFromString("--heap-growing-percent=100");
}
