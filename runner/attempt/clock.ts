import { Stopwatch } from "../../sidecar/link/stopwatch.js";

export type CallEnd = "answered" | "refused" | "unanswered";

/** The agent's time budget. It stands still while any model call is waiting on our side, or the run is suspended. */
export class AgentClock {
  private readonly expiry = new AbortController();
  private readonly waits = new Set<Stopwatch>();
  private running: Stopwatch | undefined;
  private stopped = false;

  constructor(
    private leftMs: number,
    private freeUnanswered: number,
  ) {
    this.settle();
  }

  get expired(): AbortSignal {
    return this.expiry.signal;
  }

  /**
   * Returns the function that ends the wait. The turn budget bounds answered calls. So that no stream of other calls
   * can stop the clock for ever, a refused one is charged after all, and so is an unanswered one past `freeUnanswered`.
   */
  wait(): (end: CallEnd) => void {
    const wait = new Stopwatch();
    this.waits.add(wait);
    this.settle();
    return (end) => {
      const waitedMs = wait.stop();
      if (end === "refused" || (end === "unanswered" && this.freeUnanswered-- <= 0)) this.leftMs -= waitedMs;
      this.waits.delete(wait);
      this.settle();
    };
  }

  /** For a wait that is never charged. Returns the function that ends it, which is safe to repeat. */
  pause(): () => void {
    const end = this.wait();
    return () => end("answered");
  }

  stop(): void {
    this.stopped = true;
    for (const wait of this.waits) wait.stop();
    this.settle();
  }

  private settle(): void {
    this.leftMs -= this.running?.stop() ?? 0;
    this.running = undefined;
    if (this.stopped) return;
    if (this.leftMs <= 0) this.expiry.abort();
    else if (this.waits.size === 0) this.running = new Stopwatch(this.leftMs, () => this.expiry.abort());
  }
}
