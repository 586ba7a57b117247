import { setTimeout as sleep } from "node:timers/promises";
import type { GatewayInfo, WeightsStatus } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { GatewayClient } from "./client.js";
import { Lockstep } from "./lockstep.js";
import type { LockstepFile } from "./lockstep-file.js";
import { OTHER_MODEL, type Seat, Shard } from "./shard.js";

const WATCH_MS = 1000;
const WAITING_LOOK_MS = 200;
/** A shard that takes longer holds up one look, and no other until it has answered. */
const SLOW_ANSWER_MS = 2000;
/** The shards of one update are not reached at the same instant, and that is no news. */
const SETTLING_MS = 500;

export interface ShardOptions {
  readonly model: GatewayInfo;
  /** How long attempts wait for a shard that cannot be used. */
  readonly timeoutMs: number;
  readonly file: LockstepFile;
}

const answers = (shard: Shard): boolean => typeof shard.answer !== "string";

/** Places attempts on the separate gateways that answer, serve the run's model and hold the latest weights. */
export class Shards {
  private readonly all: Shard[];
  private readonly lockstep: Lockstep;
  private readonly reported = new Set<Shard>();
  /** Those that answered at the last look. */
  private heard: Set<Shard> | undefined;
  private canRemember = true;
  private lastLook: Promise<void> = Promise.resolve();
  private nextLook: Promise<void> | undefined;
  private watch: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    gateways: readonly GatewayClient[],
    private readonly options: ShardOptions,
  ) {
    this.all = gateways.map((gateway) => new Shard(gateway, options.model));
    this.lockstep = new Lockstep(
      gateways.map(({ id }) => id),
      options.file.read(),
    );
  }

  /** The weight updates so far, by a count that all the shards share. Undefined until they have agreed on one. */
  async countUpdates(): Promise<number | undefined> {
    await this.look();
    return this.lockstep.state.latest?.updates;
  }

  /** What to add to this shard's own count of resumes, to get the shared one. */
  missedBy({ gateway }: Shard): number {
    return this.lockstep.missedBy(gateway.id) ?? 0;
  }

  async answering(): Promise<GatewayClient[]> {
    await this.look();
    return this.all.filter(answers).map(({ gateway }) => gateway);
  }

  /** On the least busy shard, and not on `avoid` if another will do. If none can be used in time, it comes lost. */
  async seat(cancel: AbortSignal, avoid: Shard | undefined): Promise<Seat> {
    const { timeoutMs } = this.options;
    await this.lookUntil(() => this.all.some(({ problem }) => problem === null), cancel);
    const rank = (shard: Shard): number =>
      shard.problem !== null ? 3 : shard.isResting(timeoutMs) ? 2 : Number(shard === avoid);
    const shard = this.all.reduce((a, b) =>
      (rank(a) - rank(b) || a.seats.size - b.seats.size || a.lastSeatedAt - b.lastSeatedAt) <= 0 ? a : b,
    );
    const seat = { shard, takenAt: performance.now(), lost: new AbortController(), hasSession: false };
    shard.seats.add(seat);
    shard.lastSeatedAt = seat.takenAt;
    if (shard.problem !== null) shard.evict(shard.problem, (each) => each === seat);
    return seat;
  }

  /** Loses the seat unless its shard, asked now, proves to have kept up with the others. */
  async confirm(seat: Seat, cancel: AbortSignal): Promise<void> {
    const { shard, lost } = seat;
    const since = performance.now();
    const isProven = (): boolean => shard.problem === null && shard.askedAt >= since;
    await this.lookUntil(() => isProven() || lost.signal.aborted, cancel);
    if (!isProven()) shard.evict(shard.problem ?? "it answers too slowly", (each) => each === seat);
  }

  /**
   * A trainer is about to change the weights, and could not pause every shard. Watching alone would miss that, if those
   * which it did pause were lost before the next look. It rejects unless a restart would know of it too.
   */
  async leaveUnpausedBehind(): Promise<void> {
    const since = performance.now();
    await this.look();
    for (const shard of this.all) {
      if (typeof shard.answer !== "string" && shard.answer.paused && shard.askedAt >= since) continue;
      this.lockstep.leaveBehind(shard.gateway.id);
      shard.setProblem("it missed a weight update");
      shard.evict("it missed a weight update");
    }
    this.options.file.write(this.lockstep.state);
  }

  hasHealthyBesides(shard: Shard): boolean {
    return this.all.some((other) => other !== shard && other.isHealthy);
  }

  close(): void {
    this.closed = true;
    clearInterval(this.watch);
  }

  private async lookUntil(isDone: () => boolean, cancel: AbortSignal): Promise<void> {
    const deadline = performance.now() + this.options.timeoutMs;
    await this.look();
    while (!isDone() && !cancel.aborted && performance.now() < deadline) {
      await sleep(WAITING_LOOK_MS);
      await this.look();
    }
  }

  /** Callers share a look, but never one that began before they called. */
  private look(): Promise<void> {
    if (this.closed) return Promise.resolve();
    this.watch ??= setInterval(() => void this.look(), WATCH_MS).unref();
    this.nextLook ??= this.lastLook.then(async () => {
      [this.lastLook, this.nextLook] = [this.askAll().then(() => this.judge()), undefined];
      await this.lastLook;
    });
    return this.nextLook;
  }

  private async askAll(): Promise<void> {
    const awaited = new Set(this.heard ?? this.all);
    const asked = this.all.flatMap((shard) => {
      const answered = shard.ask().then(() => awaited.delete(shard));
      return awaited.has(shard) ? [answered] : [];
    });
    const late = new AbortController();
    await Promise.race([Promise.all(asked), sleep(SLOW_ANSWER_MS, null, { signal: late.signal })]);
    late.abort();
    for (const shard of awaited) shard.answer = "it does not answer";
  }

  private judge(): void {
    if (this.closed) return;
    const { lockstep } = this;
    const missed = this.all.map(({ gateway }) => lockstep.missedBy(gateway.id));
    const updates = lockstep.state.latest?.updates;
    const readings = new Map<string, WeightsStatus>();
    for (const { gateway, answer } of this.all) {
      if (typeof answer !== "string") readings.set(gateway.id, answer);
      else if (answer === OTHER_MODEL) lockstep.sawOtherModel(gateway.id);
    }
    lockstep.observe(readings);
    this.remember();

    for (const [at, shard] of this.all.entries()) {
      const { gateway, answer } = shard;
      shard.setProblem(typeof answer === "string" ? answer : lockstep.problemOf(gateway.id));
      // Its sessions outlive a restart, so they can have sampled new weights under the old version.
      const ranUnwatched = typeof answer !== "string" && !answer.paused && !this.heard?.has(shard);
      if (ranUnwatched && shard.problem !== null) shard.evict(shard.problem);
      // One that is out of sight could catch up before it is next seen, and so hide that it was late.
      const wasAway = !answers(shard) && lockstep.state.latest?.updates !== updates;
      if (wasAway || lockstep.missedBy(gateway.id) !== missed[at]) shard.evict("it missed a weight update");
    }
    this.heard = new Set(this.all.filter(answers));
    for (const shard of this.all) this.act(shard);
  }

  private act(shard: Shard): void {
    const { timeoutMs } = this.options;
    const { problem, gateway } = shard;
    if (problem === null) {
      if (this.reported.delete(shard)) log.info(`The gateway at ${gateway.address} is in use again.`);
      return;
    }
    const outMs = performance.now() - shard.changedAt;
    if (outMs < SETTLING_MS) return;
    if (!this.reported.has(shard)) {
      this.reported.add(shard);
      log.warn(`the gateway at ${gateway.address} gets no new sessions: ${problem}`);
    }
    if (this.all.some((other) => other.problem === null))
      shard.evict(problem, ({ hasSession }) => outMs >= timeoutMs || (!hasSession && !answers(shard)));
  }

  /** A full disk is the ledger's to report, and the next look tries again. */
  private remember(): void {
    try {
      this.options.file.write(this.lockstep.state);
      this.canRemember = true;
    } catch (error) {
      if (this.canRemember) log.warn(`the shards' versions cannot be stored: ${messageOf(error)}`);
      this.canRemember = false;
    }
  }
}
