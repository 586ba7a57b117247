import { EventEmitter, once } from "node:events";
import type { Writable } from "node:stream";
import { Mutex } from "async-mutex";
import { Silence } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { ENCODINGS, type MediaType, type Pieces } from "../../common/http/encodings.js";
import { ApiError } from "../../common/http/errors.js";
import { shuttingDown } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import { type Part, sizeOf } from "../../common/stored-bytes.js";
import { Thread, type WithChunks } from "../../common/thread.js";
import type { Gateways } from "../../runner/gateways/gateways.js";
import type { Finish, GroupLedger, GroupRecord } from "../../runner/ledger/groups.js";
import type { AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";
import type { Delivery, DrawRequest, DrawState, GroupRequest, GroupState, Query, ServiceStatus } from "./api.js";
import { MAX_JSON_MIB, type PackedGroup, type PackRequest, type ReadRequest } from "./delivery.js";
import { Draws } from "./draws.js";
import { type ForkOptions, resolveFork } from "./fork-spec.js";
import { GroupRunner, type GroupRunnerOptions, requireTakingGroups } from "./group-runner.js";
import {
  type GroupSpec,
  isSubmitted,
  type OutsideSpec,
  resolveGroup,
  type StoredSpec,
  submissionDigest,
} from "./group-spec.js";
import { type OutsideOptions, OutsideSessions } from "./outside.js";
import { sendPieces } from "./send.js";

/** All that a server with no agent has. */
export interface DeliveryOptions {
  readonly ledger: Ledger;
  readonly gateways: Gateways;
  /** The folder of the ledger. */
  readonly store: string;
  readonly outside: Omit<OutsideOptions, "ledger" | "gateways">;
}

interface ServiceOptions extends DeliveryOptions, Omit<GroupRunnerOptions, "onFinished" | "checkTask">, ForkOptions {
  /** How often a stale group is run again. */
  readonly retries: number;
  /** Stands for the server's model, agent and name. Another's rewards say nothing of this one's. */
  readonly learner: string;
  readonly info: Pick<
    ServiceStatus,
    "model" | "context_length" | "images" | "routed_experts" | "max_pending" | "gateways"
  >;
  /** Whether a stored run has this server's model, agent and name. */
  isOwnRun(runId: string, group: GroupRecord<GroupSpec>): boolean;
}

/** What runs groups with the server's own agent. */
interface Work extends ServiceOptions {
  readonly runner: GroupRunner;
  readonly draws: Draws;
}

export const noWork = (): ApiError =>
  new ApiError("not_found", "this server accepts no work: start it with --tasks, --agent or --agent-command");

type Taken = GroupRecord<StoredSpec> & PackedGroup;

/** A reply takes no further group once it is this large. */
const FULL_REPLY_BYTES = 100e6;

const FOREIGN = "it was received under another model, agent or --name, and is not run again; submit it with a new id";

/** Takes groups from trainers, and gives each back until it is acknowledged. The ledger is its only memory. */
export class RolloutService {
  readonly outside: OutsideSessions;
  private readonly changes = new EventEmitter().setMaxListeners(0);
  private readonly groups: GroupLedger<StoredSpec>;
  private readonly work: Work | undefined;
  private readonly packer: Thread<PackRequest | ReadRequest, WithChunks<Part>>;
  /** Held from reading a group's state to recording what became of it, so that two trainers get the same verdict. */
  private readonly judging = new Mutex();
  private drained = false;
  private closed = false;

  /** Goes on with the groups that an earlier server left unfinished. */
  constructor(private readonly options: ServiceOptions | DeliveryOptions) {
    const { ledger, gateways } = options;
    this.groups = ledger.groups();
    this.packer = new Thread("the rollout service", "dist/src/rollouts/worker.js", options.store);
    this.outside = new OutsideSessions({ ...options.outside, ledger, gateways }, () => this.changes.emit("change"));
    if (!("scheduler" in options)) return;
    const { checkTask } = options.defaults;
    const runner = new GroupRunner({ ...options, checkTask, onFinished: (group) => this.finished(group) });
    const draws = new Draws(options, (id) => runner.start(id));
    this.work = { ...options, runner, draws };
    // The first listener, so that a request which wakes finds the draws up to date.
    this.changes.on("change", () => this.closed || draws.advance());
    for (const id of this.groups.idsIn("running")) if (!this.outside.hasGroup(id)) runner.start(id);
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
    do {
      this.requireOpen();
      if (this.outside.hasGroup(id))
        throw new ApiError("conflict", `the id ${JSON.stringify(id)} belongs to a group of agents that run elsewhere`);
      const earlier = this.groups.head(id);
      if (earlier && earlier.digest !== digest)
        throw new ApiError("conflict", `the id ${JSON.stringify(id)} belongs to a group with other content`);
      if (earlier) return this.onceSynced({ id, state: earlier.state });
      requireTakingGroups(work);
      spec ??= resolveGroup(submission, work.defaults);
      if (this.groups.pending(purpose) < room) {
        this.groups.add(id, digest, purpose, spec);
        work.runner.start(id);
        return this.onceSynced({ id, state: "running" });
      }
    } while (await this.nextChange(deadline, gone));
    throw new ApiError("queue_full", `${room} groups (--max-pending) are waiting to be run or received`);
  }

  draw(request: DrawRequest): Promise<DrawState> {
    this.requireOpen();
    const { draws } = this.requireWork();
    draws.add(request);
    this.changes.emit("change");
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
      const closed = (query.ids ?? [])
        .map((id) => this.stateOf(id))
        .filter(({ state }) => state === "acknowledged" || state === "cancelled");
      const finished = this.groups.finished({ ...query, outsideOnly: !this.work });
      if (finished.length > 0) {
        const updates = await this.options.gateways.countUpdates();
        const taken = await this.judging.runExclusive(() => this.take(finished, updates, type));
        const last = taken.at(-1);
        if (last) return this.onceSynced(reply({ closed, cursor: last.sequence }, taken));
      } else if (query.draw && !this.requireWork().draws.isOpen(query.draw)) {
        return this.onceSynced(reply({ closed, cursor: query.after }, []));
      } else if (closed.length > 0 || !(await this.nextChange(deadline, gone))) {
        return reply({ closed, cursor: query.after }, []);
      }
    }
  }

  /** A failure cuts the reply off, and the trainer asks again. */
  async send(out: Writable, reply: Pieces): Promise<void> {
    try {
      await sendPieces(out, reply, async (parts, room) => {
        this.requireOpen();
        return (await this.packer.askInTurn({ parts, room }, [room])).chunks[0] as Uint8Array;
      });
    } catch (error) {
      if (!this.closed) log.alarm(`A delivery was cut off: ${messageOf(error)}`);
      out.destroy();
    }
  }

  /** All or none. */
  acknowledge(ids: readonly string[]): Promise<GroupState[]> {
    this.requireOpen();
    for (const id of ids)
      if (this.stateOf(id).state !== "cancelled" && !this.groups.head(id)?.wasReceived)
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
    this.changes.emit("change");
    await this.work?.runner.settled();
    this.drained = true;
    this.changes.emit("change");
  }

  /** Ends every sandbox. Unfinished groups stay in the ledger, for the next start. */
  async close(): Promise<void> {
    this.closed = true;
    this.changes.emit("change");
    await Promise.all([this.work?.runner.stop(), this.outside.close(), this.packer.close()]);
  }

  private finished(group: GroupRecord<GroupSpec>): void {
    const { draws, onError } = this.requireWork();
    draws.finished(group);
    // After the commit, and outside the draw that may be starting this very group.
    Promise.resolve()
      .then(() => this.changes.emit("change"))
      .catch(onError);
  }

  /** None counts as received until all are packed, so a request that fails midway leaves them to be judged anew. */
  private async take(finished: readonly Finish[], updates: number | undefined, type: MediaType): Promise<Taken[]> {
    const ready: Taken[] = [];
    let bytes = 0;
    for (const finish of finished) {
      if (bytes >= FULL_REPLY_BYTES || !this.isStill(finish)) continue;
      const group = this.groups.record(finish.id);
      const packed = await this.pack(group, updates, type);
      if (!this.isStill(finish)) continue;
      bytes += sizeOf(packed?.chunks ?? []);
      if (!packed) this.rerun(group);
      else if (isSubmitted(group) && this.requireWork().draws.dropIfNoSignal(group, packed.stale)) continue;
      else if (ready.length === 0 || bytes <= MAX_JSON_MIB * 2 ** 20) ready.push({ ...group, ...packed });
    }
    const taken = ready.filter((group) => this.isStill(group));
    for (const { id, receipt, stale, error } of taken) {
      if (error !== null) log.alarm(`The group ${id} is given with no rows: ${error}`);
      if (!receipt) this.groups.markReceived(id, stale);
    }
    this.changes.emit("change");
    return taken;
  }

  /** While a request waits, a group can be closed or run again, and the service can close. */
  private isStill({ id, sequence }: Finish): boolean {
    this.requireOpen();
    const head = this.groups.head(id);
    return head?.state === "finished" && head.sequence === sequence;
  }

  /** Undefined if it must be run again. One that a trainer has had may have been trained on, so it never is. */
  private async pack(
    group: GroupRecord<StoredSpec>,
    count: number | undefined,
    type: MediaType,
  ): Promise<PackedGroup | undefined> {
    const { gateways } = this.options;
    const attempts = this.lastAttempts(group);
    const updates = attempts.map((each) => (each && gateways.called(each.gateway).length > 0 ? count : undefined));
    const packOf = (of: GroupRecord<StoredSpec>, refusal: string | null): Promise<PackedGroup> =>
      this.packer.askInTurn({ group: of, updates, refusal, type }) as Promise<PackedGroup>;
    if (!isSubmitted(group)) return packOf(group, this.outside.refusalOf(group.spec as OutsideSpec));
    const { retries, isOwnRun } = this.requireWork();
    const isForeign = attempts[0] !== undefined && !isOwnRun(attempts[0].runId, group);
    const canRerun = group.reruns < retries;
    if (group.isReceived) {
      // With no receipt in the ledger, one that could have been run again had no stale episode.
      const receipt = group.receipt ?? (canRerun ? [] : null);
      return packOf({ ...group, receipt }, isForeign ? FOREIGN : null);
    }
    if (isForeign) return undefined;
    const packed = await packOf(group, null);
    return packed.stale.length > 0 && canRerun ? undefined : packed;
  }

  /** All of it, since to redo only the slow episodes would favour quick ones within the group. */
  private rerun(group: GroupRecord<StoredSpec>): void {
    const replaced = this.lastAttempts(group).map((each) => each?.attempt ?? 0);
    this.groups.rerun(group.id, replaced);
    this.requireWork().runner.start(group.id);
  }

  private lastAttempts({ id, spec }: GroupRecord<StoredSpec>): (AttemptRecord | undefined)[] {
    return this.options.ledger.lastAttempts(id, spec.n);
  }

  private async closeGroups(ids: readonly string[], state: "acknowledged" | "cancelled"): Promise<GroupState[]> {
    this.groups.close(ids, state);
    const states = ids.map((id) => this.stateOf(id));
    this.changes.emit("change");
    await Promise.all([this.work?.runner.stop(ids), this.outside.cancel(ids)]);
    return this.onceSynced(states);
  }

  /** A trainer acts on these replies for good, so they must outlast a power cut. */
  private async onceSynced<T>(reply: T): Promise<T> {
    await this.options.ledger.sync();
    return reply;
  }

  private stateOf(id: string): GroupState {
    const head = this.groups.head(id);
    if (!head) throw new ApiError("not_found", `there is no group ${JSON.stringify(id)}`);
    return { id, state: head.state };
  }

  private requireWork(): Work {
    if (!this.work) throw noWork();
    return this.work;
  }

  private requireOpen(): void {
    if (this.closed) throw shuttingDown();
  }

  /** False at the deadline, or when the caller has gone. */
  private async nextChange(deadline: number, gone: AbortSignal): Promise<boolean> {
    if (gone.aborted || performance.now() >= deadline) return false;
    if (this.drained) throw shuttingDown();
    const silence = new Silence(deadline - performance.now(), () => new Error("nothing has changed"), gone);
    return silence.during((signal) => once(this.changes, "change", { signal }).then(() => true)).catch(() => false);
  }
}
