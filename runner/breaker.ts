import { setTimeout as sleep } from "node:timers/promises";

const WINDOW = 25;
const FAILURES_TO_OPEN = 20;
/** Failures of fewer tasks than this say more about those tasks than about the infrastructure. */
const TASKS_TO_OPEN = 3;
const LONGEST_WAIT_MS = 60_000;

/** Holds new attempts back during a surge of infrastructure failures, and lets one through now and then. */
export class Breaker {
  /** For each of the latest attempts, its task if it failed. */
  private recent: (string | null)[] = [];
  private open: { nextProbeAt: number; waitMs: number } | null = null;

  constructor(
    private readonly alarm: (message: string) => void,
    private readonly firstWaitMs = 1000,
  ) {}

  /** Resolves when an attempt may start, or is cancelled. */
  async admit(cancel: AbortSignal): Promise<void> {
    while (this.open && !cancel.aborted) {
      if (performance.now() >= this.open.nextProbeAt) {
        const waitMs = Math.min(2 * this.open.waitMs, LONGEST_WAIT_MS);
        this.open = { nextProbeAt: performance.now() + waitMs, waitMs };
        return;
      }
      await sleep(this.firstWaitMs / 4, null, { signal: cancel }).catch(() => undefined);
    }
  }

  /** `failure` is why the attempt has no reward, or null if it has one. */
  record(taskId: string, failure: string | null): void {
    if (this.open && failure === null) {
      [this.open, this.recent] = [null, []];
      this.alarm("An episode has a reward again, so new work goes on.");
    }
    this.recent = [...this.recent, failure === null ? null : taskId].slice(-WINDOW);
    const failed = this.recent.filter((task) => task !== null);
    if (this.open || failed.length < FAILURES_TO_OPEN || new Set(failed).size < TASKS_TO_OPEN) return;
    this.open = { nextProbeAt: performance.now() + this.firstWaitMs, waitMs: this.firstWaitMs };
    this.alarm(
      `New work is paused: ${failed.length} of the last ${this.recent.length} attempts failed, the latest with: ${failure}`,
    );
  }
}
