import { orAborted } from "../../common/async.js";
import { log } from "../../common/log.js";
import type { AttemptResult } from "../task/outcome.js";
import type { GraderSpec, Task } from "../task/task.js";

/** What a failure points to: the model's side, something else that tasks share, or the task itself. */
type Cause = "model" | "service" | "task";

/** So many failures in a row, of so many tasks, hold those tasks back. From `allFrom` tasks on, they hold all. */
const RULES: Record<Cause, { readonly failures: number; readonly tasks: number; readonly allFrom: number }> = {
  model: { failures: 8, tasks: 1, allFrom: 2 },
  service: { failures: 20, tasks: 1, allFrom: 8 },
  // So many broken tasks can have one cause, such as a package mirror that is down.
  task: { failures: 20, tasks: 20, allFrom: Number.POSITIVE_INFINITY },
};
const CAUSES = Object.keys(RULES) as Cause[];

const FIRST_PROBE_MS = 1000;
const LONGEST_PROBE_MS = 15_000;
/** With no failure for this long, work goes on without waiting for a long episode's reward. */
const QUIET_MS = 30_000;
/** For this long, the model's failures take no retries. Not for ever, since a task can be what breaks the engine. */
const PATIENCE_MS = 900_000;

type Ending = Pick<AttemptResult, "outcome" | "reward" | "detail" | "logs">;

/** The failures of one cause since the last reward. */
class Streak {
  readonly byTask = new Map<string, number>();
  count = 0;

  constructor(private readonly rule: (typeof RULES)[Cause]) {}

  get isSurge(): boolean {
    return this.count >= this.rule.failures && this.byTask.size >= this.rule.tasks;
  }

  get holdsAll(): boolean {
    return this.isSurge && this.byTask.size >= this.rule.allFrom;
  }

  add(taskId: string): void {
    this.count++;
    this.byTask.set(taskId, (this.byTask.get(taskId) ?? 0) + 1);
  }
}

const newStreaks = (): Record<Cause, Streak> => ({
  model: new Streak(RULES.model),
  service: new Streak(RULES.service),
  task: new Streak(RULES.task),
});

interface Waiter {
  readonly taskId: string;
  wake(isProbe: boolean): void;
}

/** Holds attempts back during a surge of failures that are not the policy's, and lets one through now and then. */
export class Breaker {
  private streaks = newStreaks();
  private surgeSince: number | undefined;
  private lastFailureAt = 0;
  private quickestFailureMs = Number.POSITIVE_INFINITY;
  /** Set while work is held. */
  private pause: { readonly since: number; timer: NodeJS.Timeout } | undefined;
  private readonly waiters = new Set<Waiter>();
  /** Tasks that kept failing while another earned a reward. Until they earn one, that failure is no sign of an outage. */
  private readonly broken = new Map<string, Cause>();

  constructor(private readonly usesService: (grader: GraderSpec) => boolean) {}

  get holdsAll(): boolean {
    return this.pause !== undefined && CAUSES.some((cause) => this.streaks[cause].holdsAll);
  }

  holds(taskId: string): boolean {
    const hasFailed = (cause: Cause): boolean => this.streaks[cause].isSurge && this.streaks[cause].byTask.has(taskId);
    return this.holdsAll || (this.pause !== undefined && CAUSES.some(hasFailed));
  }

  /** For a task that is held. Gives true for an attempt that may start all the same, and false when the pause ends. */
  async wait(taskId: string, cancel: AbortSignal): Promise<boolean> {
    const waiter: Waiter = { taskId, wake: () => undefined };
    this.waiters.add(waiter);
    this.pause?.timer.ref();
    const woken = new Promise<boolean>((wake) => Object.assign(waiter, { wake }));
    const isProbe = await orAborted(woken, cancel).catch(() => false);
    this.waiters.delete(waiter);
    if (this.waiters.size === 0) this.pause?.timer.unref();
    return isProbe;
  }

  /** `startedAt` is by `performance.now()`. Gives true for a failure that takes none of its episode's retries. */
  record(task: Task, ending: Ending, startedAt: number): boolean {
    if (ending.reward !== null) {
      this.recordReward(task.id, startedAt);
      return false;
    }
    const cause = this.causeOf(task, ending);
    if (this.broken.get(task.id) === cause) return false;
    const [streak, now, heldAll] = [this.streaks[cause], performance.now(), this.holdsAll];
    streak.add(task.id);
    this.quickestFailureMs = Math.min(this.quickestFailureMs, now - startedAt);
    if (!streak.isSurge) return false;

    const wasPaused = this.pause !== undefined;
    this.lastFailureAt = now;
    this.surgeSince ??= now;
    this.pause ??= { since: now, timer: this.probeAfter(FIRST_PROBE_MS) };
    if (!wasPaused || this.holdsAll !== heldAll) {
      const tasks = streak.byTask.size === 1 ? `the task ${task.id}` : `${streak.byTask.size} tasks`;
      const what = this.holdsAll ? "New work is paused" : `New work is paused for ${tasks}`;
      log.alarm(`${what}: ${streak.count} attempts in a row failed, the latest with: ${ending.detail}`);
    }
    return cause === "model" && now - this.surgeSince < PATIENCE_MS;
  }

  private causeOf({ grader }: Task, { outcome, logs }: Ending): Cause {
    if (outcome === "engine_failed" || outcome === "gateway_failed") return "model";
    // Setup has a log once the sandbox has started.
    if (outcome === "setup_failed") return logs.setup === undefined ? "service" : "task";
    if (outcome === "diverged") return "task";
    if (outcome !== "grader_failed") return "service";
    return this.usesService(grader) ? "service" : "task";
  }

  private recordReward(taskId: string, startedAt: number): void {
    if (this.pause) {
      // It can have been past the part that is down.
      if (startedAt < this.pause.since) return;
      for (const cause of CAUSES) {
        const { isSurge, holdsAll, byTask } = this.streaks[cause];
        if (isSurge && !holdsAll) for (const id of byTask.keys()) this.broken.set(id, cause);
      }
      this.endPause("An episode has a reward again");
    }
    this.broken.delete(taskId);
    this.streaks = newStreaks();
    this.surgeSince = undefined;
    this.quickestFailureMs = Number.POSITIVE_INFINITY;
  }

  private probeAfter(waitMs: number): NodeJS.Timeout {
    const timer = setTimeout(() => {
      // The streak stays, so one more failure pauses again.
      if (performance.now() - this.lastFailureAt > Math.max(QUIET_MS, waitMs + 2 * this.quickestFailureMs))
        return this.endPause("No attempt has failed for a while");
      if (this.pause) this.pause.timer = this.probeAfter(Math.min(2 * waitMs, LONGEST_PROBE_MS));
      this.leastSuspect()?.wake(true);
    }, waitMs);
    return this.waiters.size > 0 ? timer : timer.unref();
  }

  /** Of those whose task has failed least, the one that has waited longest. */
  private leastSuspect(): Waiter | undefined {
    const failures = ({ taskId }: Waiter): number =>
      CAUSES.reduce((sum, cause) => sum + (this.streaks[cause].byTask.get(taskId) ?? 0), 0);
    let best: Waiter | undefined;
    for (const waiter of this.waiters) if (!best || failures(waiter) < failures(best)) best = waiter;
    return best;
  }

  private endPause(why: string): void {
    clearTimeout(this.pause?.timer);
    this.pause = undefined;
    log.alarm(`${why}, so new work goes on.`);
    for (const waiter of this.waiters) waiter.wake(false);
  }
}
