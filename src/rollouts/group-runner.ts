import { setMaxListeners } from "node:events";
import { describeIssues } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { GroupLedger, GroupRecord } from "../../runner/ledger/groups.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import type { DrainingRunner } from "../../runner/schedule/draining-runner.js";
import type { Pipeline } from "../../runner/schedule/pipeline.js";
import { type Episode, episodesOf } from "../../runner/task/episodes.js";
import type { TaskCheck } from "../../runner/task/task.js";
import type { GroupSpec } from "./group-spec.js";

export interface GroupRunnerOptions {
  readonly pipeline: Pipeline;
  readonly episodes: DrainingRunner;
  readonly draining: AbortSignal;
  readonly groups: GroupLedger<GroupSpec>;
  readonly checkTask: TaskCheck;
  /** Gives the id of the run that a group with these settings belongs to. */
  openRun(group: GroupRecord<GroupSpec>): string;
  onFinished(): void;
  /** The ledger has failed. */
  onError(error: unknown): void;
}

/** Runs the missing episodes of groups, and marks each group finished when none is missing. */
export class GroupRunner {
  private readonly live = new Map<string, { readonly stop: AbortController; readonly ended: Promise<void> }>();

  constructor(private readonly options: GroupRunnerOptions) {}

  start(id: string): void {
    const stop = new AbortController();
    setMaxListeners(0, stop.signal);
    const ended = this.run(id, stop).catch(this.options.onError);
    const entry = { stop, ended };
    this.live.set(id, entry);
    void ended.then(() => this.live.get(id) === entry && this.live.delete(id));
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

  private async run(id: string, stop: AbortController): Promise<void> {
    const { pipeline, episodes, groups, draining } = this.options;
    const group = groups.record(id);
    const { n, sampling, limits, withConversations } = group.spec;
    // The schema fills in the fields that a task from an older release lacks.
    const { data: task = group.spec.task, error: misfit } = taskSchema.safeParse(group.spec.task);
    const runId = this.options.openRun(group);
    const all = episodesOf(runId, id, task, n);
    const isMissing = (episode: Episode, at: number): boolean => {
      const last = pipeline.ledger.lastAttempt(episode.id);
      // After a restart with another agent, model or budget, the earlier episodes cannot share a baseline with new ones.
      return !last || last.reward === null || last.runId !== runId || last.attempt <= (group.staleAttempts[at] ?? 0);
    };

    // It was accepted under the settings of an earlier start.
    const refusal = misfit ? describeIssues(misfit) : this.options.checkTask(task);
    if (refusal !== null) {
      const detail = `this server cannot run its task: ${refusal}`;
      log.warn(`the group ${id} gets no further rewards, since ${detail}`);
      for (const episode of all.filter(isMissing)) pipeline.ledger.refuse(episode, detail);
      return this.finish(id);
    }

    const model = { ...pipeline.settings.model, maxTokens: sampling.max_tokens };
    const settings = { ...pipeline.settings, model, sampling, limits, withConversations, cancel: stop.signal };
    // Evaluation goes first, and then the oldest group, so that retries do not hold it behind the whole queue.
    const priority = (group.purpose === "eval" ? Number.MAX_SAFE_INTEGER : 0) - group.place;
    await Promise.all(
      all.filter(isMissing).map((episode) =>
        episodes.run({ ...episode, purpose: group.purpose }, settings, { priority }).catch((error: unknown) => {
          stop.abort();
          this.options.onError(error);
        }),
      ),
    );
    // A drain withholds attempts, which the next start makes up for.
    if (stop.signal.aborted || (draining.aborted && all.some(isMissing))) return;
    this.finish(id);
  }

  private finish(id: string): void {
    this.options.groups.finish(id);
    this.options.onFinished();
  }
}
