import type { AttemptResult } from "../../runner/episode.js";
import type { Episode } from "../../runner/plan.js";
import { STAGES, type Stages } from "../../runner/stages.js";
import { progressBar, say } from "./terminal.js";

const REFRESH_MS = 250;

/** A line for each attempt that ends and, on a terminal, a bar below them with what is under way. */
export class RunProgress {
  private readonly bar = progressBar("{bar} {value}/{total} | {duration_formatted} | {status}");
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly total: number,
    private done: number,
    stages: Stages,
  ) {
    const status = (): string => STAGES.map((stage) => `${stage} ${stages.occupancy(stage)}`).join(", ");
    this.bar.start(total, done, { status: status() });
    this.timer = setInterval(() => this.bar.update(this.done, { status: status() }), REFRESH_MS);
  }

  attemptEnded({ task }: Episode, { outcome, reward, detail }: AttemptResult, willRetry: boolean): void {
    if (!willRetry) this.bar.update(++this.done);
    const ending = reward === null ? `${willRetry ? "trying again" : "no reward"}: ${detail}` : `reward ${reward}`;
    say(`[${this.done}/${this.total}] ${task.id}: ${outcome}, ${ending}`);
  }

  close(): void {
    clearInterval(this.timer);
    this.bar.stop();
  }
}
