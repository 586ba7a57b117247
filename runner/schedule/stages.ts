import { Semaphore } from "async-mutex";
import { type PerStage, STAGES, type Stage } from "../task/stages.js";

/** One episode's way through the stages. */
export interface Passage {
  /** Rejects if the episode is cancelled while it waits. */
  enter(stage: Stage): Promise<void>;
  leave(): void;
}

/**
 * The pipeline's limits. An episode keeps its place in one stage until it gets a place in the next, so each queue is
 * bounded by the stage before it, and ready sandboxes cannot pile up.
 */
export class Stages {
  private readonly places: Record<Stage, Semaphore>;

  constructor(private readonly limits: Readonly<PerStage>) {
    this.places = {
      setup: new Semaphore(limits.setup),
      agent: new Semaphore(limits.agent),
      grading: new Semaphore(limits.grading),
    };
  }

  get capacity(): number {
    return STAGES.reduce((sum, stage) => sum + this.limits[stage], 0);
  }

  occupancy(stage: Stage): number {
    return this.limits[stage] - this.places[stage].getValue();
  }

  /** Of the episodes that wait for a place, the one with the highest priority gets it. */
  passage(cancel: AbortSignal, priority = 0): Passage {
    let release: (() => void) | undefined;
    return {
      enter: async (stage) => {
        const next = await this.acquire(stage, cancel, priority);
        release?.();
        release = next;
      },
      leave: () => release?.(),
    };
  }

  private acquire(stage: Stage, cancel: AbortSignal, priority: number): Promise<() => void> {
    return new Promise((resolve, reject) => {
      cancel.throwIfAborted();
      const giveUp = (): void => reject(cancel.reason);
      cancel.addEventListener("abort", giveUp);
      void this.places[stage].acquire(1, priority).then(([, release]) => {
        cancel.removeEventListener("abort", giveUp);
        if (cancel.aborted) release();
        else resolve(release);
      });
    });
  }
}
