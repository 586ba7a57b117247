import { EventEmitter, once } from "node:events";
import { GatewayError } from "../../gateway/errors.js";
import { shuttingDown } from "../../gateway/http/server.js";
import type { GroupLedger } from "../../runner/group-ledger.js";
import type { DeliveredGroup, Delivery, GroupState, Query, ServiceStatus, Submission } from "./api.js";
import { deliverGroup, isStale } from "./delivery.js";
import type { EndedEpisodes, ResumeCount } from "./ended-episodes.js";
import { GroupRunner, type GroupRunnerOptions } from "./group-runner.js";
import { type GroupDefaults, type GroupSpec, resolveGroup, submissionDigest } from "./group-spec.js";

export interface ServiceOptions extends Omit<GroupRunnerOptions, "onFinished"> {
  readonly defaults: GroupDefaults;
  readonly ended: EndedEpisodes;
  readonly facts: Pick<ServiceStatus, "model" | "context_length" | "max_pending" | "gateways">;
}

/** About 100 MB of JSON. */
const TOKENS_PER_REPLY = 4_000_000;

const lengthOf = ({ episodes }: DeliveredGroup): number =>
  episodes
    .flatMap(({ trajectories }) => trajectories)
    .reduce((sum, row) => sum + row.prompt_ids.length + row.response_ids.length, 0);

/** Takes groups from trainers, and gives each back until it is acknowledged. The ledger is its only memory. */
export class RolloutService {
  private readonly changes = new EventEmitter().setMaxListeners(0);
  private readonly groups: GroupLedger<GroupSpec>;
  private readonly runner: GroupRunner;
  private drained = false;
  private closed = false;

  /** Goes on with the groups that an earlier server left unfinished. */
  constructor(private readonly options: ServiceOptions) {
    this.groups = options.groups;
    this.runner = new GroupRunner({ ...options, onFinished: () => this.changes.emit("change") });
    for (const id of this.groups.idsIn("running")) this.runner.start(id);
  }

  status(): ServiceStatus {
    const { facts, defaults } = this.options;
    this.requireOpen();
    return { ...facts, n: defaults.n, task_count: defaults.tasks.size, groups: this.groups.counts() };
  }

  async submit(submission: Submission, gone: AbortSignal): Promise<GroupState> {
    const { id, purpose } = submission;
    const { max_pending: room } = this.options.facts;
    const digest = submissionDigest(submission);
    const deadline = performance.now() + submission.wait_s * 1000;
    let spec: GroupSpec | undefined;
    do {
      this.requireOpen();
      const earlier = this.groups.head(id);
      if (earlier && earlier.digest !== digest)
        throw new GatewayError("conflict", `the id ${JSON.stringify(id)} belongs to a group with other content`);
      if (earlier) return this.onceSynced({ id, state: earlier.state });
      if (this.options.draining.aborted) throw shuttingDown();
      spec ??= resolveGroup(submission, this.options.defaults);
      if (this.groups.pending(purpose) < room) {
        this.groups.add(id, digest, purpose, spec);
        this.runner.start(id);
        return this.onceSynced({ id, state: "running" });
      }
    } while (await this.nextChange(deadline, gone));
    throw new GatewayError("queue_full", `${room} groups (--max-pending) are waiting to be run or received`);
  }

  async receive(query: Query, gone: AbortSignal): Promise<Delivery> {
    const deadline = performance.now() + query.wait_s * 1000;
    for (;;) {
      this.requireOpen();
      const closed = (query.ids ?? [])
        .map((id) => this.stateOf(id))
        .filter(({ state }) => state === "acknowledged" || state === "cancelled");
      if (this.groups.finished(query).length > 0) {
        const taken = this.take(query, await this.options.ended.countResumes());
        if (taken.groups.length > 0) return { ...taken, closed };
      } else if (closed.length > 0 || !(await this.nextChange(deadline, gone))) {
        return { groups: [], closed, cursor: query.after };
      }
    }
  }

  /** All or none. A group that the trainer had before a rerun began can still be acknowledged. */
  acknowledge(ids: readonly string[]): Promise<GroupState[]> {
    this.requireOpen();
    for (const id of ids)
      if (this.stateOf(id).state !== "cancelled" && !this.groups.head(id)?.wasReceived)
        throw new GatewayError("conflict", `the group ${JSON.stringify(id)} has not been received; cancel it instead`);
    return this.closeGroups(ids, "acknowledged");
  }

  /** An unknown id is passed over, since a trainer that cleans up cannot know which of its submissions arrived. */
  cancel(ids: readonly string[] | "all"): Promise<GroupState[]> {
    this.requireOpen();
    const open = (): string[] => [...this.groups.idsIn("running"), ...this.groups.idsIn("finished")];
    return this.closeGroups(ids === "all" ? open() : ids.filter((id) => this.groups.head(id)), "cancelled");
  }

  async leaveShardsBehind(): Promise<void> {
    this.requireOpen();
    await this.options.pipeline.shards?.leaveUnpausedBehind();
  }

  /** Call it after `draining` has fired. It resolves once no episode runs, and from then on no request waits. */
  async drain(): Promise<void> {
    this.changes.emit("change");
    await this.runner.settled();
    this.drained = true;
    this.changes.emit("change");
  }

  /** Ends every sandbox. Unfinished groups stay in the ledger, for the next start. */
  async close(): Promise<void> {
    this.closed = true;
    this.changes.emit("change");
    await this.runner.stop();
  }

  /** Gives the finished groups that are fresh enough, and runs the others again. */
  private take(query: Query, resumes: ResumeCount): Omit<Delivery, "closed"> {
    this.requireOpen();
    const taken = { groups: [] as DeliveredGroup[], cursor: query.after };
    let tokens = 0;
    for (const id of this.groups.finished(query)) {
      if (tokens >= TOKENS_PER_REPLY) break;
      const group = this.groups.record(id);
      const ended = this.options.ended.of(group, resumes);
      const stale = ended.some((episode) => isStale(episode, group.spec.maxStaleness));
      // It finished before a restart with another model or agent.
      const foreign = ended[0]?.attempt.runId !== this.options.openRun(group);
      if (foreign || (stale && group.reruns < this.options.pipeline.retries)) {
        // All of it, since to redo only the slow episodes would favour quick ones within the group.
        this.groups.rerun(
          id,
          ended.map(({ attempt }) => attempt.attempt),
        );
        this.runner.start(id);
        continue;
      }
      const delivered = deliverGroup(group, ended);
      this.groups.markReceived(id);
      taken.groups.push(delivered);
      taken.cursor = group.sequence;
      tokens += lengthOf(delivered);
    }
    this.changes.emit("change");
    return taken;
  }

  private async closeGroups(ids: readonly string[], state: "acknowledged" | "cancelled"): Promise<GroupState[]> {
    this.groups.close(ids, state);
    const states = ids.map((id) => this.stateOf(id));
    this.changes.emit("change");
    await this.runner.stop(ids);
    return this.onceSynced(states);
  }

  /** A trainer acts on these replies for good, so they must outlast a power cut. */
  private async onceSynced<T>(reply: T): Promise<T> {
    await this.options.pipeline.ledger.sync();
    return reply;
  }

  private stateOf(id: string): GroupState {
    const head = this.groups.head(id);
    if (!head) throw new GatewayError("not_found", `there is no group ${JSON.stringify(id)}`);
    return { id, state: head.state };
  }

  private requireOpen(): void {
    if (this.closed) throw shuttingDown();
  }

  /** False at the deadline, or when the caller has gone. */
  private async nextChange(deadline: number, gone: AbortSignal): Promise<boolean> {
    if (gone.aborted || performance.now() >= deadline) return false;
    if (this.drained) throw shuttingDown();
    const waiting = new AbortController();
    const giveUp = (): void => waiting.abort();
    const timer = setTimeout(giveUp, deadline - performance.now());
    gone.addEventListener("abort", giveUp);
    await once(this.changes, "change", { signal: waiting.signal }).catch(() => undefined);
    clearTimeout(timer);
    gone.removeEventListener("abort", giveUp);
    return !waiting.signal.aborted;
  }
}
