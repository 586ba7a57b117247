import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "async-mutex";

/** Lets callers through one at a time, in order, and no closer together than the interval. */
export class Pacer {
  private readonly queue = new Mutex();
  private nextAt = 0;

  constructor(private readonly intervalMs: number) {}

  turn(signal: AbortSignal): Promise<void> {
    return this.queue.runExclusive(async () => {
      signal.throwIfAborted();
      while (performance.now() < this.nextAt) await sleep(this.nextAt - performance.now(), null, { signal });
      this.holdFor(this.intervalMs);
    });
  }

  /** Also holds those who are already waiting. */
  holdFor(ms: number): void {
    this.nextAt = Math.max(this.nextAt, performance.now() + ms);
  }
}
