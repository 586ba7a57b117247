import { setMaxListeners } from "node:events";
import { once } from "../../common/async.js";

/**
 * Gives `work` a controller that any of the signals fires. Unlike `AbortSignal.any`, it leaves no trace on a signal that
 * lasts as long as the run.
 */
export async function withStop<T>(
  signals: readonly AbortSignal[],
  work: (stop: AbortController) => Promise<T>,
): Promise<T> {
  const stop = new AbortController();
  const follow = (): void => stop.abort(signals.find(({ aborted }) => aborted)?.reason);
  setMaxListeners(0, stop.signal);
  for (const signal of signals) signal.addEventListener("abort", follow);
  if (signals.some(({ aborted }) => aborted)) follow();
  try {
    return await work(stop);
  } finally {
    for (const signal of signals) signal.removeEventListener("abort", follow);
  }
}

/**
 * Works through the items, so many at once, and takes each only when its time has come. Work that calls `standAside` goes
 * on, and leaves its place to the next item. If one fails, the others are cancelled, and end, before it is thrown.
 */
export function inPool<T>(
  items: Iterable<T>,
  size: number,
  cancel: AbortSignal,
  work: (item: T, cancel: AbortSignal, standAside: () => void) => Promise<void>,
): Promise<void> {
  const failed = new AbortController();
  const fail = (error: unknown): void => failed.abort(error);
  return withStop([cancel, failed.signal], async ({ signal }) => {
    const underWay = new Set<Promise<unknown>>();
    let freePlaces = size;
    let onFree = (): void => undefined;
    try {
      for (const item of items) {
        if (signal.aborted) break;
        freePlaces--;
        const leave = once(() => {
          freePlaces++;
          onFree();
        });
        const ended: Promise<unknown> = work(item, signal, leave)
          .catch(fail)
          .then(() => underWay.delete(ended) && leave());
        underWay.add(ended);
        if (freePlaces === 0) await new Promise<void>((resolve) => (onFree = resolve));
      }
    } catch (error) {
      fail(error);
    }
    await Promise.all(underWay);
    failed.signal.throwIfAborted();
  });
}
