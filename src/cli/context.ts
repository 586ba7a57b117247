import type { Cleanup } from "../cleanup.js";

export interface CommandContext {
  readonly cleanup: Cleanup;
  /** Fires on Ctrl-C, SIGTERM or a closed terminal. */
  readonly cancel: AbortSignal;
}
