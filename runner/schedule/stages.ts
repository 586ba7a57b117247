import { Semaphore } from "async-mutex";
import { orAborted } from "../../common/async.js";
import type { AttemptResult } from "../task/outcome.js";
import { type PerStage, STAGES, type Stage } from "../task/stages.js";

export type RunnersFault = "surely" | "perhaps" | "no";

/** One attempt's place, which moves from stage to stage. */
export interface StageSlot {
  /** Rejects if the signal fires while it waits. */
  enter(stage: Stage, giveUp: AbortSignal): Promise<void>;
  /** Where places are on several runners: whether the attempt failed through its own, and not through its episode. */
  blamesRunner?(result: AttemptResult): RunnersFault;
  leave(): void;
}

/** Where attempts wait for their turn. */
export interface Places {
  /** The most attempts that can ever have a place at once. */
  readonly capacity: number;
  /** The attempts that hold a place in each stage. */
  occupancy(): PerStage;
  /** Of the attempts that wait for a place, the one with the highest priority gets it. `last` was its episode's. */
  slot(priority?: number, last?: StageSlot): StageSlot;
}

export const perStage = <T>(of: (stage: Stage) => T): Record<Stage, T> =>
  Object.fromEntries(STAGES.map((stage) => [stage, of(stage)])) as Record<Stage, T>;

/**
 * The stages' limits. An attempt keeps its place in one stage until it gets a place in the next, so each queue is
 * bounded by the stage before it, and ready sandboxes cannot pile up.
 */
export class Stages implements Places {
  private readonly places: Record<Stage, Semaphore>;
  readonly capacity: number;

  constructor(readonly limits: Readonly<PerStage>) {
    this.places = perStage((stage) => new Semaphore(limits[stage]));
    this.capacity = limits.setup + limits.agent + limits.grading;
  }

  occupancy(): PerStage {
    return perStage((stage) => this.limits[stage] - this.places[stage].getValue());
  }

  slot(priority = 0): StageSlot {
    let release: (() => void) | undefined;
    return {
      enter: async (stage, giveUp) => {
        giveUp.throwIfAborted();
        const place = this.places[stage].acquire(1, priority);
        const [, next] = await orAborted(place, giveUp).catch((reason: unknown) => {
          // The semaphore cannot forget a waiter, so the place is passed on when it comes.
          void place.then(([, passOn]) => passOn());
          throw reason;
        });
        release?.();
        release = next;
      },
      leave: () => release?.(),
    };
  }
}
