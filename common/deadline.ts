import { Stopwatch } from "../sidecar/link/stopwatch.js";

/** Runs work with a signal that fires on `cancel` or after the time, of which a suspended run uses none. */
export async function withDeadline<T>(
  seconds: number,
  cancel: AbortSignal,
  work: (stop: AbortSignal) => Promise<T>,
): Promise<T> {
  const deadline = new AbortController();
  const stopwatch = new Stopwatch(seconds * 1000, () => deadline.abort());
  try {
    return await work(AbortSignal.any([deadline.signal, cancel]));
  } finally {
    stopwatch.stop();
  }
}
