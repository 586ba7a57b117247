// The places of all a service's runners. The service gives out those in setup, and each runner its later ones.
import { type Places, perStage, type RunnersFault, type StageSlot } from "../schedule/stages.js";
import type { AttemptResult } from "../task/outcome.js";
import { type PerStage, STAGES, type Stage } from "../task/stages.js";
import type { RemoteRunner } from "./remote-runner.js";

interface Waiter {
  readonly priority: number;
  seat(runner: RemoteRunner): void;
}

/** Setup has a log once the sandbox has started. */
const hadNoSandbox = ({ outcome, logs }: AttemptResult): boolean =>
  outcome === "setup_failed" && logs.setup === undefined;

/** One attempt's place on a runner. */
export class Seat implements StageSlot {
  private held: { readonly runner: RemoteRunner; stage: Stage } | undefined;
  /** It has been passed to the runner, so a failure can be that one's. */
  wasLeased = false;

  constructor(
    private readonly seats: Seats,
    readonly priority: number,
  ) {}

  get runner(): RemoteRunner {
    if (!this.held) throw new Error("the attempt has no runner");
    return this.held.runner;
  }

  async enter(stage: Stage, giveUp: AbortSignal): Promise<void> {
    if (stage !== "setup") return this.moveTo(stage);
    await this.seats.wait(this.priority, giveUp, (runner) => {
      this.held = { runner, stage };
      runner.occupancy.setup++;
    });
  }

  /** Only forwards, since a report can come twice. */
  moveTo(stage: Stage): void {
    const { held } = this;
    if (!held || STAGES.indexOf(stage) <= STAGES.indexOf(held.stage)) return;
    if (held.stage === "setup") held.runner.recordStart(false);
    held.runner.occupancy[held.stage]--;
    held.runner.occupancy[stage]++;
    held.stage = stage;
    this.seats.fill();
  }

  blamesRunner(result: AttemptResult): RunnersFault {
    const { runner } = this;
    if (result.outcome === "runner_lost") return runner.hasGivenNotice ? "surely" : "perhaps";
    if (!this.wasLeased || !hadNoSandbox(result)) return "no";
    const wasHealthy = runner.isHealthy;
    runner.recordStart(true);
    if (!this.seats.hasHealthyRunner()) return "no";
    // While the others are full, a broken runner is tried with the same episode again and again.
    return wasHealthy ? "perhaps" : "surely";
  }

  leave(): void {
    if (!this.held) return;
    this.held.runner.occupancy[this.held.stage]--;
    this.held = undefined;
    this.seats.fill();
  }
}

export class Seats implements Places {
  /** Any number of runners can yet join. */
  readonly capacity = Number.POSITIVE_INFINITY;
  /** The next to be seated is the last. */
  private readonly waiters: Waiter[] = [];

  constructor(private readonly runners: ReadonlyMap<string, RemoteRunner>) {}

  slot(priority = 0): Seat {
    return new Seat(this, priority);
  }

  occupancy(): PerStage {
    return perStage((stage) => [...this.runners.values()].reduce((sum, { occupancy }) => sum + occupancy[stage], 0));
  }

  hasHealthyRunner(): boolean {
    return [...this.runners.values()].some(({ isHealthy }) => isHealthy);
  }

  /** Of those that wait, the highest priority goes first, and then the earliest. */
  wait(priority: number, giveUp: AbortSignal, take: Waiter["seat"]): Promise<void> {
    giveUp.throwIfAborted();
    const { waiters } = this;
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        waiters.splice(waiters.indexOf(waiter), 1);
        reject(giveUp.reason);
      };
      const waiter: Waiter = {
        priority,
        seat(runner) {
          giveUp.removeEventListener("abort", leave);
          take(runner);
          resolve();
        },
      };
      giveUp.addEventListener("abort", leave);
      const at = waiters.findIndex((other) => other.priority >= priority);
      waiters.splice(at < 0 ? waiters.length : at, 0, waiter);
      this.fill();
    });
  }

  /** Call it whenever a runner can have gained room. */
  fill(): void {
    while (this.waiters.length > 0) {
      const runner = this.choose();
      if (!runner) return;
      this.waiters.pop()?.seat(runner);
    }
  }

  /** The least loaded. If all of them rest, the cause is not theirs, and the breaker deals with it. */
  private choose(): RemoteRunner | undefined {
    const working = [...this.runners.values()].filter(({ takesWork }) => takesWork);
    const fit = working.filter(({ isResting }) => !isResting);
    const usable = fit.length > 0 ? fit : working;
    // Ready on a full runner, it could wait for a whole episode, while a place in another's setup frees in seconds.
    const mayQueue = this.waiters.length > usable.reduce((sum, { spare }) => sum + spare, 0);
    const rank = ({ hasJustFailed, load }: RemoteRunner): number => Number(hasJustFailed) + load;
    let best: RemoteRunner | undefined;
    for (const runner of usable)
      if (runner.hasRoom && (mayQueue || runner.spare > 0) && (!best || rank(runner) < rank(best))) best = runner;
    return best;
  }
}
