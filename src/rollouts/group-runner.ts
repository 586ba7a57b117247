import { describeIssues } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { shuttingDown } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import type { GroupLedger, GroupRecord } from "../../runner/ledger/groups.js";
import type { Ledger } from "../../runner/ledger/ledger.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { TaskCheck } from "../../runner/task/task.js";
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

/** Gives trainers' stored groups to the scheduler, and marks each finished when it has been run. */
export class GroupRunner {
  private readonly live = new Map<string, { readonly stop: AbortController; readonly ended: Promise<void> }>();

  constructor(private readonly options: GroupRunnerOptions) {}

  start(id: string): void {
    const stop = new AbortController();
    const entry = { stop, ended: this.run(id, stop.signal).catch(this.options.onError) };
    this.live.set(id, entry);
    void entry.ended.then(() => this.live.get(id) === entry && this.live.delete(id));
  }

  /** Resolves once the groups that are running now have stopped. */
  async settled(): Promise<void> {
    await Promise.all([...this.live.values()].map(({ ended }) => ended));
  }

  /** When this resolves, none of their sandboxes is left. What the ledger says of the groups does not change. */
  async stop(ids: readonly string[] = [...this.live.keys()]): Promise<void> {
    const running = ids.flatMap((id) => this.live.get(id) ?? []);
    for (const { stop } of running) stop.abort();
    await Promise.all(running.map(({ ended }) => ended));
  }

  private async run(id: string, cancel: AbortSignal): Promise<void> {
    const { scheduler, ledger, groups, draining, checkTask, openRun, onFinished } = this.options;
    const record = groups.record(id);
    const { spec, purpose, place, staleAttempts } = record;
    // The schema fills in the fields that a task from an older release lacks.
    const { data: task = spec.task, error: misfit } = taskSchema.safeParse(spec.task);
    // Evaluation goes first, and then the oldest group, so that retries do not hold it behind the whole queue.
    const priority = (purpose === "eval" ? Number.MAX_SAFE_INTEGER : 0) - place;
    const group = { ...spec, id, runId: openRun(record), task, purpose, priority, staleAttempts };

    // It was accepted under the settings of an earlier start.
    let refusal = misfit ? describeIssues(misfit) : checkTask(task);
    if (refusal === null) {
      await scheduler.run([group], cancel);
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
