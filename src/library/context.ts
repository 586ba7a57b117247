import { Cleanup } from "../../common/cleanup.js";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { CommandContext } from "../app/context.js";

/** A command's context that leaves the process's signals to its owner. */
export function libraryContext(signal: AbortSignal | undefined): CommandContext & { close(): Promise<void> } {
  const never = new AbortController().signal;
  const cleanup = new Cleanup();
  return {
    cleanup,
    cancel: signal ?? never,
    draining: never,
    allowDrain() {},
    close: () => cleanup.close((error) => log.error(`while closing: ${messageOf(error)}`)),
  };
}
