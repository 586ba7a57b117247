import { describeIssues } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { shuttingDown } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import type { GroupLedger, GroupRecord, Waiting } from "../../runner/ledger/groups.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { Group } from "../../runner/task/episodes.js";
import type { TaskCheck } from "../../runner/task/task.js";
import { Chore } from "./chore.js";
import type { GroupSpec } from "./group-spec.js";

export interface GroupRunnerOptions {
  readonly scheduler: Scheduler;
  readonly ledger: Ledger;
  readonly draining: AbortSignal;
  readonly groups: GroupLedger<GroupSpec>;
  readonly checkTask: TaskCheck;
  /** Gives the id of the run that a group with these settings belongs to. */
  openRun(group: GroupRecord<GroupSpec>): string;
  /** It is part of the commit that marks the group finished. */
  onFinished(group: GroupRecord<GroupSpec>): void;
  /** The ledger has failed. */
  onError(error: unknown): void;
}

export function requireTakingGroups({ draining, scheduler }: Pick<GroupRunnerOptions, "draining" | "scheduler">): void {
  if (draining.aborted) throw shuttingDown();
  const { refusal } = scheduler;
  if (refusal) throw new ApiError("invalid_request", `this server takes no more groups, since ${refusal}`);
}

/**
 * A group is taken from the ledger once fewer than this many groups, and episodes, wait ahead of it in the scheduler.
 * That is enough to fill the places that free at once, and to give the breaker other tasks to try.
 */
const AHEAD = { groups: 64, episodes: 1024 };
/** Model calls are served between so many. */
const TAKEN_AT_ONCE = 4;

interface LiveGroup {
  readonly stop: AbortController;
  readonly ended: Promise<void>;
}

/** One with episodes that have not had their turn. */
interface QueuedGroup {
  readonly priority: number;
  episodes: number;
}

/** Evaluation goes first, and then the oldest group, so that retries do not hold it behind the whole queue. */
const priorityOf = ({ purpose, place }: Waiting): number => (purpose === "eval" ? Number.MAX_SAFE_INTEGER : 0) - place;

/**
 * Gives trainers' groups to the scheduler as their turn comes near, and marks each finished when it has been run. Until
 * then a group lies only in the ledger.
 */
export class GroupRunner {
  private readonly live = new Map<string, LiveGroup>();
  private readonly queued = new Set<QueuedGroup>();
  private readonly taking: Chore;

  /** Goes on with the groups that an earlier server left unfinished. */
  constructor(private readonly options: GroupRunnerOptions) {
    this.taking = new Chore(() => this.takeSome(), options.onError);
    options.groups.putBackTaken();
    this.wake();
  }

  /** Call it when a group has come to wait in the ledger. */
  wake(): void {
    this.taking.soon();
  }

  /** Resolves once the groups that are running now have stopped. */
  async settled(): Promise<void> {
    await Promise.all([...this.live.values()].map(({ ended }) => ended));
  }

  /** When this resolves, none of their sandboxes is left. What the ledger says of the groups does not change. */
  async stop(ids: readonly string[]): Promise<void> {
    const running = ids.flatMap((id) => this.live.get(id) ?? []);
    for (const { stop } of running) stop.abort();
    await Promise.all(running.map(({ ended }) => ended));
  }

  close(): Promise<void> {
    this.taking.close();
    return this.stop([...this.live.keys()]);
  }

  private takeSome(): void {
    const { groups, draining } = this.options;
    for (let taken = 0; taken < TAKEN_AT_ONCE; taken++) {
      const next = draining.aborted ? undefined : groups.nextToRun();
      if (!next || !this.isNear(next)) return;
      groups.markTaken(next.id);
      this.start(next.id);
    }
    this.wake();
  }

  private isNear(group: Waiting): boolean {
    const ahead = [...this.queued].filter(({ priority }) => priority > priorityOf(group));
    return ahead.length < AHEAD.groups && ahead.reduce((sum, { episodes }) => sum + episodes, 0) < AHEAD.episodes;
  }

  private start(id: string): void {
    const stop = new AbortController();
    const entry = { stop, ended: this.run(id, stop.signal).catch(this.options.onError) };
    this.live.set(id, entry);
    void entry.ended.then(() => this.live.get(id) === entry && this.live.delete(id));
  }

  private async schedule(group: Group & Pick<QueuedGroup, "priority">, cancel: AbortSignal): Promise<void> {
    const { scheduler } = this.options;
    const queued = { priority: group.priority, episodes: scheduler.missing(group).length };
    const leave = (episodes: number): void => {
      queued.episodes -= episodes;
      if (queued.episodes <= 0) this.queued.delete(queued);
      this.wake();
    };
    this.queued.add(queued);
    // One that is held back speaks for its group, so that each probe of the breaker's brings another task within reach.
    await scheduler
      .run([group], cancel, (wasHeld) => leave(wasHeld ? queued.episodes : 1))
      .finally(() => leave(queued.episodes));
  }

  private async run(id: string, cancel: AbortSignal): Promise<void> {
    const { scheduler, ledger, groups, draining, checkTask, openRun, onFinished } = this.options;
    const record = groups.record(id);
    const { spec, purpose, staleAttempts } = record;
    // The schema fills in the fields that a task from an older release lacks.
    const { data: task = spec.task, error: misfit } = taskSchema.safeParse(spec.task);
    const priority = priorityOf(record);
    const group = { ...spec, id, runId: openRun(record), task, purpose, priority, staleAttempts };

    // It was accepted under the settings of an earlier start.
    let refusal = misfit ? describeIssues(misfit) : checkTask(task);
    if (refusal === null) {
      await this.schedule(group, cancel);
      // A drain withholds attempts, which the next start makes up for.
      if (cancel.aborted || (draining.aborted && scheduler.missing(group).length > 0)) return;
      refusal = scheduler.refusal ?? null;
    }
    if (refusal !== null) {
      const detail = `this server cannot run its task: ${refusal}`;
      log.warn(`the group ${id} gets no further rewards, since ${detail}`);
      for (const episode of scheduler.missing(group)) ledger.refuse(episode, detail);
    }
    ledger.atomically(() => {
      groups.finish(id);
      onFinished(record);
    });
  }
}
