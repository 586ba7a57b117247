// How the process is told to end.
import { Cleanup } from "../../common/cleanup.js";
import { log } from "../../common/log.js";
import type { Context } from "../app/context.js";

/** A terminal and `npm` can each pass on the same Ctrl-C, so only a later one counts as a second. */
const SECOND_SIGNAL_MS = 1000;
const HINT = "Interrupt again to leave at once.";

/** Ctrl-C and a closed terminal cancel. SIGTERM drains first, where the command allows it. */
export function contextOfProcess(): Context {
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
    cleanup: new Cleanup(),
    cancel: cancel.signal,
    draining: draining.signal,
    allowDrain(timeoutS) {
      drainS = timeoutS;
    },
  };
}

/** Also cancels when the process that holds our standard input has ended, however it ended. */
export function untilEndOfInput(context: Context): Context {
  const ended = new AbortController();
  process.stdin
    .on("end", () => ended.abort())
    .on("error", () => ended.abort())
    .resume();
  context.cleanup.own({ close: () => void process.stdin.destroy() });
  return { ...context, cancel: AbortSignal.any([context.cancel, ended.signal]) };
}
