/** The clock is read this often, and a gap of more than two ticks means that the process was suspended. */
const TICK_MS = 200;

/** Counts the time in which this process was awake, and calls `onLimit` once that has reached the limit. */
export class Stopwatch {
  private countedMs = 0;
  private readAt = performance.now();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly limitMs = Number.POSITIVE_INFINITY,
    private readonly onLimit?: () => void,
  ) {
    this.schedule();
  }

  /** Gives the time that it has counted. */
  stop(): number {
    if (this.timer) this.read();
    clearTimeout(this.timer);
    this.timer = undefined;
    return this.countedMs;
  }

  private read(): void {
    const now = performance.now();
    this.countedMs += Math.min(now - this.readAt, 2 * TICK_MS);
    this.readAt = now;
  }

  private schedule(): void {
    this.timer = setTimeout(() => this.tick(), Math.max(Math.min(this.limitMs - this.countedMs, TICK_MS), 0));
    if (!this.onLimit) this.timer.unref();
  }

  private tick(): void {
    this.read();
    this.timer = undefined;
    if (this.countedMs < this.limitMs) this.schedule();
    else this.onLimit?.();
  }
}
