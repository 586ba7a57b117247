#!/usr/bin/env node
import { CommanderError } from "commander";
import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { lowerProcessPriority } from "../../common/priority.js";
import { contextOfProcess } from "./signals.js";
import { clearBar, useJsonLog, useTerminalLog } from "./terminal.js";
import { tuneV8 } from "./v8.js";

/** These can run beside a gateway. */
const READERS = ["export", "audit", "report", "show"];

function exitCodeFor(error: unknown, cancel: AbortSignal): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  if (cancel.aborted) log.info("Interrupted.");
  else log.error(messageOf(error));
  return error instanceof InputError && !cancel.aborted ? 2 : 1;
}

// Ahead of the parser, so that its complaints about other flags come as JSON too.
const args = process.argv.slice(2).flatMap((arg) => arg.split("="));
const wantsJson = args.findLast((_, at) => args[at - 1] === "--log-format") === "json";
if (wantsJson && !args.includes("--help") && !args.includes("-h")) useJsonLog();
else useTerminalLog();

// A closed terminal or pipe must not stop the clean-up.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);
const context = contextOfProcess();
try {
  // Ahead of the commands, since to load them is much of a short one's work.
  if (READERS.includes(args[0] ?? "")) lowerProcessPriority();
  const { buildProgram } = await import("./commands.js");
  tuneV8();
  await buildProgram(context).parseAsync();
} catch (error) {
  process.exitCode = exitCodeFor(error, context.cancel);
} finally {
  await context.cleanup.close();
  clearBar();
}
