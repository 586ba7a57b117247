import type { Episode } from "../../runner/task/episodes.js";
import type { AttemptResult } from "../../runner/task/outcome.js";
import { type Occupancy, STAGES } from "../../runner/task/stages.js";
import type { Monitor } from "../observe/monitor.js";
import { clearBar, drawBar } from "./terminal.js";

const REFRESH_MS = 250;

/** A line for each attempt that ends and, on a terminal, a bar below them with what is under way. */
export class RunProgress {
  private readonly startedAt = performance.now();
  private readonly timer = setInterval(() => this.draw(), REFRESH_MS);

  constructor(
    private readonly total: number,
    private done: number,
    private readonly stages: Occupancy,
    private readonly monitor: Monitor,
  ) {}

  attemptEnded(episode: Episode, result: AttemptResult, willRetry: boolean): void {
    const { outcome, reward, detail } = result;
    if (!willRetry) this.done++;
    const ending = reward === null ? `${willRetry ? "trying again" : "no reward"}: ${detail}` : `reward ${reward}`;
    const shown = `[${this.done}/${this.total}] ${episode.task.id}: ${outcome}, ${ending}`;
    this.monitor.attemptEnded(episode, result, willRetry, shown);
    this.draw();
  }

  close(): void {
    clearInterval(this.timer);
    clearBar();
  }

  private draw(): void {
    const seconds = Math.round((performance.now() - this.startedAt) / 1000);
    const underWay = STAGES.map((stage) => `${stage} ${this.stages.occupancy(stage)}`).join(", ");
    drawBar(this.done, this.total, `${this.done}/${this.total} | ${seconds} s | ${underWay}`);
  }
}
