// How anything that failed is tried again. A loop with state of its own takes only its rests from here.
import { setTimeout as sleep } from "node:timers/promises";

export interface RetryPolicy {
  /** The rest before each retry. An error with `retryAfterMs` adds that. */
  readonly restsMs: readonly number[];
  /** The last rest is repeated until this long after the first try. */
  readonly forMs?: number;
  /** Which failures are tried again. By default, all. */
  readonly when?: (error: unknown) => boolean;
  /** Ends the retries, but not a try: what that makes, such as a sandbox, is still returned. */
  readonly signal?: AbortSignal | undefined;
}

/** Rejects with the last try's error, or with an `AbortError` if the signal fires during a rest. */
export async function retry<T>(work: () => Promise<T>, { restsMs, forMs = 0, when, signal }: RetryPolicy): Promise<T> {
  const deadline = performance.now() + forMs;
  for (let retries = 0; ; retries++) {
    try {
      return await work();
    } catch (error) {
      const restMs = restsMs[retries] ?? (performance.now() < deadline ? restsMs.at(-1) : undefined);
      if (restMs === undefined || signal?.aborted || when?.(error) === false) throw error;
      const askedMs = error instanceof Error && "retryAfterMs" in error ? Number(error.retryAfterMs) : 0;
      await sleep(restMs + askedMs, null, { signal });
    }
  }
}

/** Whether it came true in time. The last look starts after the time is up, so a stalled process still gets one. */
export async function pollUntil(isTrue: () => Promise<boolean>, everyMs: number, forMs: number): Promise<boolean> {
  const deadline = performance.now() + forMs;
  for (;;) {
    const isLastLook = performance.now() > deadline;
    if (await isTrue()) return true;
    if (isLastLook) return false;
    await sleep(everyMs);
  }
}

/** A rest that doubles with each retry. */
export const backoffMs = (retries: number, firstMs: number, longestMs = Number.POSITIVE_INFINITY): number =>
  Math.min(firstMs * 2 ** retries, longestMs);

/** Spreads rests out, so that those who failed together do not return together. */
export const jittered = (restMs: number): number => restMs * (0.5 + Math.random());

/** Reads the header. Only seconds count, not a date. */
export const retryAfterMs = (header: unknown): number => 1000 * Math.max(Number(header) || 0, 0);
