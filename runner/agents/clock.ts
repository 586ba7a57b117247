/** The clock is read this often, and a longer gap means that the runner was suspended, which is not charged. */
const TICK_MS = 1000;

export type CallEnd = "answered" | "refused" | "unanswered";

/** The agent's time budget. It stands still while any model call is waiting on our side. */
export class AgentClock {
  private readonly expiry = new AbortController();
  private spentMs = 0;
  private since = performance.now();
  private waiting = 0;
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  constructor(
    private readonly budgetMs: number,
    private excusesLeft: number,
  ) {
    this.settle(true);
  }

  get expired(): AbortSignal {
    return this.expiry.signal;
  }

  /**
   * Returns the function that ends the wait. The turn budget bounds answered calls. So that no stream of other calls
   * can stop the clock for ever, a refused one is charged after all, and so is an unanswered one past `excusesLeft`.
   */
  wait(): (end: CallEnd) => void {
    const startedAt = performance.now();
    this.settle(this.waiting++ === 0);
    return (end) => {
      const charged = end === "refused" || (end === "unanswered" && this.excusesLeft-- <= 0);
      if (charged) this.spentMs += performance.now() - startedAt;
      this.waiting--;
      this.settle(false);
    };
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private settle(wasRunning: boolean): void {
    const now = performance.now();
    if (wasRunning) this.spentMs += Math.min(now - this.since, 2 * TICK_MS);
    this.since = now;
    clearTimeout(this.timer);
    if (this.stopped) return;
    if (this.spentMs >= this.budgetMs) this.expiry.abort();
    else if (this.waiting === 0)
      this.timer = setTimeout(() => this.settle(true), Math.min(this.budgetMs - this.spentMs, TICK_MS));
  }
}
