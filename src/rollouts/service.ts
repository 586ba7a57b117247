import type { Writable } from "node:stream";
import { ENCODINGS, type MediaType, type Pieces } from "../../common/http/encodings.js";
import { ApiError } from "../../common/http/errors.js";
import { shuttingDown } from "../../common/http/server.js";
import type { GroupLedger, GroupRecord } from "../../runner/ledger/groups.js";
import type { Purpose } from "../../runner/task/episodes.js";
import type { Delivery, DrawRequest, DrawState, GroupRequest, GroupState, Query, ServiceStatus } from "./api.js";
import { Draws } from "./draws.js";
import { type ForkOptions, resolveFork } from "./fork-spec.js";
import { GroupRunner, type GroupRunnerOptions, requireTakingGroups } from "./group-runner.js";
import { type GroupSpec, resolveGroup, type StoredSpec, submissionDigest } from "./group-spec.js";
import { type OutsideOptions, OutsideSessions } from "./outside.js";
import { Receiver, type ReceiverOptions, type RerunRules, type Taken } from "./receiver.js";
import { type Topic, Waiters } from "./waiters.js";

/** All that a server with no agent has. */
export interface DeliveryOptions extends ReceiverOptions {
  readonly outside: Omit<OutsideOptions, "ledger" | "gateways">;
}

interface ServiceOptions
  extends DeliveryOptions,
    Omit<GroupRunnerOptions, "onFinished" | "checkTask">,
    ForkOptions,
    RerunRules {
  /** Stands for the server's model, agent and name. Another's rewards say nothing of this one's. */
  readonly learner: string;
  readonly info: Pick<
    ServiceStatus,
    "model" | "context_length" | "images" | "routed_experts" | "max_pending" | "gateways"
  >;
}

/** What runs groups with the server's own agent. */
interface Work extends ServiceOptions {
  readonly runner: GroupRunner;
  readonly draws: Draws;
}

export const noWork = (): ApiError =>
  new ApiError("not_found", "this server accepts no work: start it with --tasks, --agent or --agent-command");

const topicsOf = ({ ids, draw, purpose }: Query): Topic[] =>
  ids?.map((id): Topic => `group ${id}`) ?? [draw ? `draw ${draw}` : `finished ${purpose}`];

/** Takes groups from trainers, and gives each back until it is acknowledged. The ledger is its only memory. */
export class RolloutService {
  readonly outside: OutsideSessions;
  private readonly waiters = new Waiters();
  private readonly groups: GroupLedger<StoredSpec>;
  private readonly work: Work | undefined;
  private readonly receiver: Receiver;
  /** The submissions under way, the oldest first. Each keeps its place until it ends. */
  private readonly lines: Record<Purpose, Set<Topic>> = { train: new Set(), eval: new Set() };
  private tickets = 0;
  private drained = false;
  private closed = false;

  /** Goes on with the groups that an earlier server left unfinished. */
  constructor(private readonly options: ServiceOptions | DeliveryOptions) {
    const { ledger, gateways } = options;
    this.groups = ledger.groups();
    this.receiver = new Receiver(options, {
      rules: () => this.requireWork(),
      dropIfNoSignal: (group, stale) => this.requireWork().draws.dropIfNoSignal(group, stale),
      onRerun: () => this.requireWork().runner.wake(),
      refusalOf: (spec) => this.outside.refusalOf(spec),
    });
    this.outside = new OutsideSessions({ ...options.outside, ledger, gateways }, (group) => this.announce(group));
    if (!("scheduler" in options)) return;
    const { checkTask } = options.defaults;
    const runner = new GroupRunner({ ...options, checkTask, onFinished: (group) => this.finished(group) });
    const draws = new Draws(options, {
      onStarted: () => {
        runner.wake();
        this.offerRoom();
      },
      onEnded: (id) => this.waiters.wake(`draw ${id}`),
    });
    this.work = { ...options, runner, draws };
    draws.advance();
  }

  status(): ServiceStatus {
    const { info, defaults } = this.requireWork();
    this.requireOpen();
    return { ...info, n: defaults.n, task_count: defaults.tasks.size, groups: this.groups.counts() };
  }

  async submit(submission: GroupRequest, gone: AbortSignal): Promise<GroupState> {
    const { id, purpose } = submission;
    const work = this.requireWork();
    const { max_pending: room } = work.info;
    const digest = submissionDigest(submission);
    const deadline = performance.now() + submission.wait_s * 1000;
    const { fork } = submission;
    // It waits for a gateway, so it comes before the steps that must not be interleaved with another submission's.
    let spec = fork && !this.groups.head(id) ? await resolveFork(submission, fork, work) : undefined;
    const ticket: Topic = `room ${this.tickets++}`;
    this.lines[purpose].add(ticket);
    try {
      do {
        this.requireOpen();
        const earlier = this.earlierState(id, digest);
        if (earlier) return this.onceSynced(earlier);
        requireTakingGroups(work);
        spec ??= resolveGroup(submission, work.defaults);
        if (this.hasRoom(purpose)) {
          this.groups.add(id, digest, purpose, spec);
          work.runner.wake();
          this.waiters.wake(`group ${id}`);
          return this.onceSynced({ id, state: "running" });
        }
      } while (await this.nextChange([ticket, `group ${id}`], deadline, gone));
    } finally {
      this.lines[purpose].delete(ticket);
      this.offerRoom();
    }
    throw new ApiError("queue_full", `${room} groups (--max-pending) are waiting to be run or received`);
  }

  draw(request: DrawRequest): Promise<DrawState> {
    this.requireOpen();
    const { draws } = this.requireWork();
    draws.add(request);
    this.changed([]);
    return this.onceSynced(draws.state(request.id));
  }

  /** Gives a `Delivery`, for `send`. */
  async receive(query: Query, type: MediaType, gone: AbortSignal): Promise<Pieces> {
    const { encode, merge, list } = ENCODINGS[type];
    const reply = (rest: Omit<Delivery, "groups">, taken: Taken[]): Pieces => {
      const groups = taken.map(({ chunks }) => chunks);
      const draw = query.draw && { draw: this.requireWork().draws.state(query.draw) };
      return merge(encode({ ...rest, ...draw }), list("groups", groups));
    };
    const deadline = performance.now() + query.wait_s * 1000;
    for (;;) {
      this.requireOpen();
      const closed = this.statesOf(query.ids ?? []).filter(
        ({ state }) => state === "acknowledged" || state === "cancelled",
      );
      const finished = this.groups.finished({ ...query, outsideOnly: !this.work });
      if (finished.length > 0) {
        const taken = await this.receiver
          .take(finished, type)
          .finally(() => this.changed(finished.map(({ id }) => id)));
        const last = taken.at(-1);
        if (!last) continue;
        try {
          return await this.onceSynced(reply({ closed, cursor: last.sequence }, taken));
        } catch (error) {
          this.receiver.release(taken.flatMap(({ chunks }) => chunks));
          throw error;
        }
      } else if (query.draw && !this.requireWork().draws.isOpen(query.draw)) {
        return this.onceSynced(reply({ closed, cursor: query.after }, []));
      } else if (closed.length > 0 || !(await this.nextChange(topicsOf(query), deadline, gone))) {
        return reply({ closed, cursor: query.after }, []);
      }
    }
  }

  send(out: Writable, reply: Pieces): Promise<void> {
    return this.receiver.send(out, reply);
  }

  /** All or none. */
  acknowledge(ids: readonly string[]): Promise<GroupState[]> {
    this.requireOpen();
    for (const { id, state } of this.statesOf(ids))
      if (state !== "cancelled" && !this.groups.head(id)?.wasReceived)
        throw new ApiError("conflict", `the group ${JSON.stringify(id)} has not been received; cancel it instead`);
    return this.closeGroups(ids, "acknowledged");
  }

  /** An unknown id is passed over, since a trainer that cleans up cannot know which of its submissions arrived. */
  async cancel(ids: readonly string[] | "all"): Promise<GroupState[]> {
    this.requireOpen();
    if (ids === "all") this.work?.draws.cancel();
    const open = (): string[] => [...this.groups.idsIn("running"), ...this.groups.idsIn("finished")];
    const closing = this.closeGroups(ids === "all" ? open() : ids.filter((id) => this.groups.head(id)), "cancelled");
    // Sessions with no stated size have no group in the ledger.
    const unsized = ids === "all" ? [] : ids.filter((id) => !this.groups.head(id));
    return (await Promise.all([closing, this.outside.cancel(unsized)]))[0];
  }

  cancelDraw(id: string): Promise<GroupState[]> {
    this.requireOpen();
    return this.cancel(this.requireWork().draws.cancel(id));
  }

  forgetRewards(): void {
    this.requireOpen();
    this.work?.draws.forgetRewards();
  }

  async leaveShardsBehind(): Promise<void> {
    this.requireOpen();
    await this.options.gateways.leaveUnpausedBehind();
  }

  /** Call it after `draining` has fired. It resolves once no episode runs, and from then on no request waits. */
  async drain(): Promise<void> {
    this.waiters.wakeAll();
    await this.work?.runner.settled();
    this.drained = true;
    this.waiters.wakeAll();
  }

  /** Ends every sandbox. Unfinished groups stay in the ledger, for the next start. */
  async close(): Promise<void> {
    this.closed = true;
    this.waiters.wakeAll();
    this.work?.draws.close();
    await Promise.all([this.work?.runner.close(), this.outside.close(), this.receiver.close()]);
  }

  private finished(group: GroupRecord<GroupSpec>): void {
    const { draws, onError } = this.requireWork();
    draws.finished(group);
    // After the commit.
    Promise.resolve()
      .then(() => this.announce(group))
      .catch(onError);
  }

  /** Of a group that has finished. */
  private announce({ id, purpose }: GroupRecord<StoredSpec>): void {
    if (this.closed) return;
    const drawId = this.work?.draws.drawOf(id);
    if (drawId !== undefined) this.waiters.wake(`draw ${drawId}`);
    this.waiters.wake(`finished ${purpose}`);
    this.changed([id]);
  }

  /** A request that wakes runs after this, so it finds the draws up to date. */
  private changed(groupIds: readonly string[]): void {
    if (this.closed) return;
    for (const id of groupIds) this.waiters.wake(`group ${id}`);
    this.work?.draws.advance(groupIds);
    this.offerRoom();
  }

  /** To the first in line, which calls this as it ends. If no more are taken, each hears of that so. */
  private offerRoom(): void {
    if (this.closed) return;
    for (const purpose of ["train", "eval"] as const) {
      const [first] = this.lines[purpose];
      if (first && (this.hasRoom(purpose) || this.work?.scheduler.refusal)) this.waiters.wake(first);
    }
  }

  private hasRoom(purpose: Purpose): boolean {
    const { info, draws } = this.requireWork();
    const free = info.max_pending - this.groups.pending(purpose);
    return purpose === "train" ? !draws.wantAll(free) : free > 0;
  }

  /** Of the group that a submission repeats. Throws if the id is another's. */
  private earlierState(id: string, digest: string): GroupState | undefined {
    if (this.outside.hasGroup(id))
      throw new ApiError("conflict", `the id ${JSON.stringify(id)} belongs to a group of agents that run elsewhere`);
    const earlier = this.groups.head(id);
    if (earlier && earlier.digest !== digest)
      throw new ApiError("conflict", `the id ${JSON.stringify(id)} belongs to a group with other content`);
    return earlier && { id, state: earlier.state };
  }

  private async closeGroups(ids: readonly string[], state: "acknowledged" | "cancelled"): Promise<GroupState[]> {
    this.groups.close(ids, state);
    const states = this.statesOf(ids);
    this.changed(ids);
    await Promise.all([this.work?.runner.stop(ids), this.outside.cancel(ids)]);
    return this.onceSynced(states);
  }

  /** A trainer acts on these replies for good, so they must outlast a power cut. */
  private async onceSynced<T>(reply: T): Promise<T> {
    await this.options.ledger.sync();
    return reply;
  }

  private statesOf(ids: readonly string[]): GroupState[] {
    return this.groups.states(ids).map(({ id, state }) => {
      if (!state) throw new ApiError("not_found", `there is no group ${JSON.stringify(id)}`);
      return { id, state };
    });
  }

  private requireWork(): Work {
    if (!this.work) throw noWork();
    return this.work;
  }

  private requireOpen(): void {
    if (this.closed) throw shuttingDown();
  }

  /** False at the deadline, or when the caller has gone. */
  private async nextChange(topics: readonly Topic[], deadline: number, gone: AbortSignal): Promise<boolean> {
    if (gone.aborted || performance.now() >= deadline) return false;
    if (this.drained) throw shuttingDown();
    return this.waiters.next(topics, deadline - performance.now(), gone);
  }
}
