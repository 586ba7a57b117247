import { Cleanup } from "../../common/cleanup.js";

/** What a caller lends to whatever it builds: the signals that end it, and the list that closes it. */
export interface Context {
  readonly cleanup: Cleanup;
  /** Stop now. */
  readonly cancel: AbortSignal;
  /** Start nothing new, and let the work under way end. */
  readonly draining: AbortSignal;
  /** From now on, a request to stop leaves the work under way this long. */
  allowDrain(timeoutS: number): void;
}

/** For a caller that keeps the process's signals to itself, as the library and the tests do. It never drains. */
export function plainContext(cancel: AbortSignal = new AbortController().signal): Context {
  return { cleanup: new Cleanup(), cancel, draining: new AbortController().signal, allowDrain() {} };
}

/** Tools or verifiers on the host, with what the runner must know of them. */
export interface RunnerPart<T> {
  readonly value: T;
  /** Joins the run's identity. It must be empty when no flag is set, so that earlier runs resume. */
  readonly identity: Readonly<Record<string, unknown>>;
  /** Host paths that no sandbox may see. */
  readonly privatePaths: readonly string[];
}
