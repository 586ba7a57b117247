// The places of all a service's runners. The service gives out those in setup, and each runner its later ones.
import { type Places, perStage, type RunnersFault, type StageSlot } from "../schedule/stages.js";
import type { AttemptResult } from "../task/outcome.js";
import { type PerStage, STAGES, type Stage } from "../task/stages.js";
import type { Played } from "./protocol.js";
import type { RemoteRunner } from "./remote-runner.js";

interface Waiter {
  readonly priority: number;
  readonly failedOn: ReadonlySet<string>;
  seat(runner: RemoteRunner): void;
}

/** One attempt's place on a runner. */
export class Seat implements StageSlot {
  private held: { readonly runner: RemoteRunner; stage: Stage } | undefined;
  private hasFailed = false;

  constructor(
    private readonly seats: Seats,
    readonly priority: number,
    /** The ids of the runners on which its episode has failed. */
    readonly failedOn: Set<string>,
  ) {}

  get runner(): RemoteRunner {
    if (!this.held) throw new Error("the attempt has no runner");
    return this.held.runner;
  }

  async enter(stage: Stage, giveUp: AbortSignal): Promise<void> {
    if (stage !== "setup") return this.moveTo(stage);
    await this.seats.wait(this, giveUp, (runner) => {
      this.held = { runner, stage };
      runner.occupancy.setup++;
    });
  }

  /** Only forwards, since a report can come twice. */
  moveTo(stage: Stage): void {
    const { held } = this;
    if (!held || STAGES.indexOf(stage) <= STAGES.indexOf(held.stage)) return;
    if (held.stage === "setup") held.runner.record.prove("start");
    held.runner.occupancy[held.stage]--;
    held.runner.occupancy[stage]++;
    held.stage = stage;
    this.seats.fill();
  }

  record(taskId: string, played: Played): void {
    const { record, joining } = this.runner;
    this.hasFailed = record.add(taskId, played);
    if (this.hasFailed) this.failedOn.add(joining.runner);
  }

  blamesRunner({ outcome }: AttemptResult): RunnersFault {
    const { hasGivenNotice, record } = this.runner;
    if (outcome === "runner_lost") return hasGivenNotice ? "surely" : "perhaps";
    return this.hasFailed && record.isSuspect && this.seats.hasHealthyRunner() ? "perhaps" : "no";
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

  slot(priority = 0, last?: StageSlot): Seat {
    return new Seat(this, priority, last instanceof Seat ? last.failedOn : new Set());
  }

  occupancy(): PerStage {
    return perStage((stage) => [...this.runners.values()].reduce((sum, { occupancy }) => sum + occupancy[stage], 0));
  }

  hasHealthyRunner(): boolean {
    return [...this.runners.values()].some(({ isHealthy }) => isHealthy);
  }

  /** Of those that wait, the highest priority goes first, and then the earliest. */
  wait({ priority, failedOn }: Seat, giveUp: AbortSignal, take: Waiter["seat"]): Promise<void> {
    giveUp.throwIfAborted();
    const { waiters } = this;
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        waiters.splice(waiters.indexOf(waiter), 1);
        reject(giveUp.reason);
      };
      const waiter: Waiter = {
        priority,
        failedOn,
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
    for (let at = this.waiters.length - 1; at >= 0; at--) {
      const { usable, open } = this.survey();
      if (open.length === 0) return;
      const { failedOn, seat } = this.waiters[at] as Waiter;
      const isUntried = ({ joining }: RemoteRunner): boolean => !failedOn.has(joining.runner);
      // It waits for a runner on which it has not failed, and others pass it meanwhile.
      const choice = usable.some(isUntried) ? open.filter(isUntried) : open;
      if (choice.length === 0) continue;
      this.waiters.splice(at, 1);
      seat(choice.reduce((best, other) => (other.load < best.load ? other : best)));
    }
  }

  /** The runners that get work, and those of them that can take some now. */
  private survey(): Record<"usable" | "open", RemoteRunner[]> {
    const working = [...this.runners.values()].filter(({ takesWork }) => takesWork);
    const fit = working.filter(({ isResting }) => !isResting);
    // If all of them rest, the cause is not theirs, and the breaker deals with it.
    const usable = fit.length > 0 ? fit : working;
    // Ready on a full runner, it could wait for a whole episode, while a place in another's setup frees in seconds.
    const mayQueue = this.waiters.length > usable.reduce((sum, { spare }) => sum + spare, 0);
    return { usable, open: usable.filter(({ hasRoom, spare }) => hasRoom && (mayQueue || spare > 0)) };
  }
}
