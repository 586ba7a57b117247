import { log } from "../../common/log.js";

export interface Shutdown {
  /** Fires on Ctrl-C, a closed terminal or SIGTERM, or at the end of a drain's time. */
  readonly cancel: AbortSignal;
  /** Fires on SIGTERM, once `allowDrain` has been called. */
  readonly draining: AbortSignal;
  /** From now on, SIGTERM leaves the work under way this long to end. */
  allowDrain(timeoutS: number): void;
}

/** A terminal and `npm` can each pass on the same Ctrl-C, so only a later one counts as a second. */
const SECOND_SIGNAL_MS = 1000;
const HINT = "Interrupt again to leave at once.";

export function watchSignals(): Shutdown {
  const [cancel, draining] = [new AbortController(), new AbortController()];
  let firstAt = Number.POSITIVE_INFINITY;
  let drainS = 0;

  function stop(why: string): void {
    if (!cancel.signal.aborted) log.write({ level: "info", event: "stopping", message: `${why} ${HINT}` });
    cancel.abort();
  }

  function drain(): void {
    if (draining.signal.aborted || cancel.signal.aborted) return;
    log.write({ level: "info", event: "draining", message: `Draining for up to ${drainS} s. ${HINT}` });
    setTimeout(stop, drainS * 1000, "Stopping, since --drain-timeout has passed.").unref();
    draining.abort();
  }

  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"])
    process.on(signal, () => {
      // Sandboxes die with this process, so leaving at once is safe too.
      if (performance.now() - firstAt > SECOND_SIGNAL_MS) process.exit(1);
      firstAt = Math.min(firstAt, performance.now());
      if (signal === "SIGTERM" && drainS > 0) drain();
      else stop("Stopping.");
    });
  return {
    cancel: cancel.signal,
    draining: draining.signal,
    allowDrain(timeoutS) {
      drainS = timeoutS;
    },
  };
}
