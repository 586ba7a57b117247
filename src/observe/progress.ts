// How far a long job is: a bar where the log has one, and lines otherwise.
import { log } from "../../common/log.js";
import type { Progress } from "../../gateway/model/hub.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { Episode } from "../../runner/task/episodes.js";
import type { AttemptResult } from "../../runner/task/outcome.js";
import { type Monitor, noReward } from "./monitor.js";

const REFRESH_MS = 250;

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** With no bar, a line for each quarter of a download or a conversion. */
export function byteProgress(): Progress {
  let quarter = -1;
  return (label, done, total) => {
    const status = `${label}: ${Math.round(done / 1e6)} of ${Math.round(total / 1e6)} MB`;
    const reached = Math.floor((4 * done) / total);
    if (done === total || (!log.bar && reached !== quarter)) log.info(status);
    else log.bar?.(done, total, status);
    quarter = reached;
  };
}

/** A line for each attempt that ends and, on a terminal, a bar below them with what is under way. */
export class RunProgress {
  private readonly startedAt = performance.now();
  private readonly timer = setInterval(() => this.draw(), REFRESH_MS);

  constructor(
    private readonly total: number,
    private done: number,
    private readonly scheduler: Scheduler,
    private readonly monitor: Monitor,
  ) {}

  attemptEnded(episode: Episode, result: AttemptResult, willRetry: boolean): void {
    const { outcome, reward } = result;
    if (!willRetry) this.done++;
    const ending = reward === null ? noReward(result, willRetry) : `reward ${reward}`;
    const shown = `[${this.done}/${this.total}] ${episode.task.id}: ${outcome}, ${ending}`;
    this.monitor.attemptEnded(episode, result, willRetry, shown);
    this.draw();
  }

  close(): void {
    clearInterval(this.timer);
  }

  private draw(): void {
    const seconds = Math.round((performance.now() - this.startedAt) / 1000);
    const underWay = Object.entries(this.scheduler.occupancy()).map((entry) => entry.join(" "));
    log.bar?.(this.done, this.total, `${this.done}/${this.total} | ${seconds} s | ${underWay.join(", ")}`);
  }
}
