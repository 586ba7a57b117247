import { setMaxListeners } from "node:events";

/**
 * Works through the items, so many at once. Work that calls `standAside` goes on, and leaves its place to the next item.
 * If one fails, the others are cancelled, and end, before it is thrown.
 */
export async function inPool<T>(
  items: readonly T[],
  size: number,
  given: AbortSignal,
  work: (item: T, cancel: AbortSignal, standAside: () => void) => Promise<void>,
): Promise<void> {
  const failed = new AbortController();
  const cancel = AbortSignal.any([given, failed.signal]);
  setMaxListeners(0, cancel);
  const queue = items.values();
  const underWay = new Set<Promise<unknown>>();
  async function worker(): Promise<void> {
    for (const item of queue) {
      if (cancel.aborted) return;
      await new Promise<void>((next) => {
        const ended: Promise<unknown> = work(item, cancel, next)
          .catch((error: unknown) => failed.abort(error))
          .then(() => underWay.delete(ended) && next());
        underWay.add(ended);
      });
    }
  }
  await Promise.all(Array.from({ length: Math.min(size, items.length) }, worker));
  await Promise.all(underWay);
  failed.signal.throwIfAborted();
}
