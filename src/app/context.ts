import { Cleanup } from "../../common/cleanup.js";
import { type Shutdown, watchSignals } from "../cli/signals.js";
import { setLogging } from "../cli/terminal.js";
import type { Monitor } from "../observe/monitor.js";

export interface CommandContext extends Shutdown {
  readonly cleanup: Cleanup;
  /** Set by `run` and `serve`. */
  readonly monitor?: Monitor;
}

export function processContext(): CommandContext {
  // Ahead of the parser, so that its complaints about other flags come as JSON too.
  const args = process.argv.slice(2).flatMap((arg) => arg.split("="));
  const wantsJson = args.findLast((_, at) => args[at - 1] === "--log-format") === "json";
  if (wantsJson && !args.includes("--help") && !args.includes("-h")) setLogging("json", "info");
  return { cleanup: new Cleanup(), ...watchSignals() };
}
