// Waiting for work, ending that wait, and letting other work go first.
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { Stopwatch } from "../sidecar/link/stopwatch.js";

/** The longest delay that Node's timers take, in seconds. */
export const MAX_TIMEOUT_S = 2_000_000;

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

/** A timeout that only progress puts off. A socket's own would be put off by any keep-alive. */
export class Silence {
  private readonly controller = new AbortController();
  private readonly timer: NodeJS.Timeout;
  private readonly forward = (): void => this.controller.abort(this.cancel?.reason);

  constructor(
    timeoutMs: number,
    late: () => Error,
    private readonly cancel: AbortSignal | undefined,
  ) {
    this.timer = setTimeout(() => this.controller.abort(late()), timeoutMs).unref();
    if (cancel?.aborted) this.forward();
    cancel?.addEventListener("abort", this.forward);
  }

  /** Fires at the timeout, and with `cancel`. */
  get signal(): AbortSignal {
    return this.controller.signal;
  }

  heard(): void {
    this.timer.refresh();
  }

  end(): void {
    clearTimeout(this.timer);
    this.cancel?.removeEventListener("abort", this.forward);
  }

  /** Runs work with the signal, and ends with it. */
  during<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return work(this.signal).finally(() => this.end());
  }
}

/** Rejects with the signal's reason when it fires. The work goes on, for whoever else waits for it. */
export function orAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const leave = (): void => reject(signal.reason);
    if (signal.aborted) leave();
    signal.addEventListener("abort", leave);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", leave));
  });
}

/** Work that runs once for all who ask for it meanwhile. */
export class SharedWork<T = void> {
  private running: Promise<T> | null = null;

  /** Starts the work, unless it is running. The signal ends only this caller's wait. */
  join(work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    this.running ??= work().finally(() => {
      this.running = null;
    });
    return signal ? orAborted(this.running, signal) : this.running;
  }
}

export const fired = (signal: AbortSignal): Promise<void> =>
  orAborted(new Promise<never>(() => undefined), signal).catch(() => undefined);

/** Computes on first use. */
export function once<T>(compute: () => T): () => T {
  let kept: { value: T } | undefined;
  return () => {
    kept ??= { value: compute() };
    return kept.value;
  };
}

/** Like `once`, but after a failure the next caller tries again. */
export function onceItWorks<T>(work: () => Promise<T>): () => Promise<T> {
  let kept: Promise<T> | undefined;
  return () =>
    (kept ??= work().catch((error: unknown) => {
      kept = undefined;
      throw error;
    }));
}

const HUGE = 2 ** 20;
/** About what a step takes. One turn of the event loop would not do, since a call needs several. */
const MS_PER_HUGE = 8;

/**
 * Parsing, hashing and rendering a huge message each hold the thread, so other calls get their turn between those steps.
 * Takes the bytes or characters that the last step dealt with.
 */
export const restIfHuge = (size: number): Promise<void> | undefined =>
  size < HUGE ? undefined : sleep((MS_PER_HUGE * size) / HUGE);

let lastTurn: Promise<void> = Promise.resolve();

/**
 * Counts the bytes that work has dealt with, and lets the event loop turn after each millisecond's worth or so. A turn
 * goes to one slice only, so many such works at once hold it no longer than one.
 */
export class Slices {
  static readonly BYTES = 128 * 1024;
  private bytes = 0;

  async did(bytes: number): Promise<void> {
    this.bytes += bytes;
    if (this.bytes < Slices.BYTES) return;
    this.bytes = 0;
    lastTurn = lastTurn.then(() => setImmediate());
    await lastTurn;
  }
}
