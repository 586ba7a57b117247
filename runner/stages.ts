import { Semaphore } from "async-mutex";

export const STAGES = ["setup", "agent", "grading"] as const;
export type Stage = (typeof STAGES)[number];
export type PerStage = Record<Stage, number>;

/** One episode's way through the stages. */
export interface Passage {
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

  passage(): Passage {
    let release: (() => void) | undefined;
    return {
      enter: async (stage) => {
        const [, next] = await this.places[stage].acquire();
        release?.();
        release = next;
      },
      leave: () => release?.(),
    };
  }
}
