import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { GatewayInfo, WeightsStatus } from "../../common/api.js";
import { InputError, messageOf } from "../../common/errors.js";
import { replaceFile } from "../../common/files.js";
import { tryParseJson } from "../../common/json.js";
import { log } from "../../common/log.js";
import type { AttemptResult, Score } from "../task/outcome.js";
import type { Provenance } from "../task/provenance.js";
import type { GatewayClient } from "./client.js";
import { addressIn, type Gateways, type Holder, type Placement, type Settled } from "./gateways.js";
import { ProvenReplies } from "./proven-replies.js";
import { OTHER_MODEL, OTHER_WINDOW, Shard, type ShardPlacement } from "./shard.js";
import { SHARD_VERSIONS_FILE, ShardVersions, shardVersionsSchema } from "./shard-versions.js";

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
  readonly store: string;
  /** Every shard has served another model or window for that long, so only a restart can use them. */
  readonly onOutdated?: (error: Error) => void;
}

const answers = (shard: Shard): boolean => typeof shard.answer !== "string";

function voided(result: AttemptResult, detail: string): AttemptResult {
  const score = { outcome: "gateway_failed", reward: null, detail } as const;
  const { warnings, calls, agentResult, logs, stageMs } = result;
  return { ...score, warnings, calls, agentResult, logs, stageMs, rewardInfo: score, session: null, work: null };
}

/** Its age is counted in the updates that all shards share, since this shard's own count can fall behind later. */
export function inSharedCount(result: AttemptResult, missed: number): AttemptResult {
  const { session } = result;
  if (!session || session.oldest_resumes === null) return result;
  return { ...result, session: { ...session, oldest_resumes: session.oldest_resumes + missed } };
}

/** Places attempts on the separate gateways that answer, serve the run's model and hold the latest weights. */
export class Shards implements Gateways {
  private readonly all: Shard[];
  private readonly versions: ShardVersions;
  private readonly reported = new Set<Shard>();
  /** Those that answered at the last look. */
  private heard: Set<Shard> | undefined;
  private readonly path: string;
  private written = "";
  private canRemember = true;
  private lastLook: Promise<void> = Promise.resolve();
  private nextLook: Promise<void> | undefined;
  private watch: NodeJS.Timeout | undefined;
  private outdatedSince: number | undefined;
  private closed = false;

  constructor(
    gateways: readonly GatewayClient[],
    private readonly options: ShardOptions,
  ) {
    this.all = gateways.map((gateway) => new Shard(gateway, options.model));
    const path = join(options.store, SHARD_VERSIONS_FILE);
    const stored = existsSync(path) ? shardVersionsSchema.safeParse(tryParseJson(readFileSync(path, "utf8"))) : null;
    if (stored?.error) throw new InputError(`--store: ${path} is damaged; resume every shard, and remove it`);
    const ids = gateways.map(({ id }) => id);
    this.path = path;
    this.versions = new ShardVersions(ids, stored?.data);
  }

  /** By a count that all the shards share, once they have agreed on one. */
  async countUpdates(): Promise<number | undefined> {
    await this.look();
    return this.versions.state.latest?.updates;
  }

  /** If none has that id, as after a token in its query has changed, it can be any at the address. */
  called(name: string | null): GatewayClient[] {
    const same = this.all.filter((shard) => shard.name === name);
    const found = same.length > 0 ? same : this.all.filter(({ gateway }) => gateway.address === addressIn(name));
    return found.map(({ gateway }) => gateway);
  }

  /** A shard that is down or late is waited for, as its running attempts wait. To have kept in step takes a reward's proof. */
  async holderOf(name: string | null, provenance: Provenance, cancel: AbortSignal): Promise<Holder | undefined> {
    const shard = this.all.find((each) => each.name === name);
    if (!shard) return undefined;
    const { gateway } = shard;
    const hasLapsed = (): boolean =>
      this.versions.lapsesOf(gateway.id) !== provenance.lapses ||
      this.versions.missedBy(gateway.id) !== provenance.missedUpdates;
    const isGivenUp = (): boolean => performance.now() - shard.changedAt >= this.options.timeoutMs;
    await this.lookUntil(() => shard.problem === null || (answers(shard) && hasLapsed()) || isGivenUp(), cancel);
    return answers(shard) ? { gateway, keptInStep: shard.problem === null && !hasLapsed() } : undefined;
  }

  async answering(): Promise<GatewayClient[]> {
    await this.look();
    return this.all.filter(answers).map(({ gateway }) => gateway);
  }

  /** On the least busy shard, and not on `avoid` if another will do. If none can be used in time, it comes lost. */
  async place(giveUp: AbortSignal, avoid: string | null): Promise<Placement> {
    const { timeoutMs } = this.options;
    await this.lookUntil(() => this.all.some(({ problem }) => problem === null), giveUp);
    const rank = (shard: Shard): number =>
      shard.problem !== null ? 3 : shard.isResting(timeoutMs) ? 2 : Number(shard.name === avoid);
    const shard = this.all.reduce((a, b) =>
      (rank(a) - rank(b) || a.placements.size - b.placements.size || a.lastPlacedAt - b.lastPlacedAt) <= 0 ? a : b,
    );
    const lost = new AbortController();
    const replies = new ProvenReplies(shard, lost.signal);
    const missedUpdates = this.versions.missedBy(shard.gateway.id) ?? 0;
    const lapses = this.versions.lapsesOf(shard.gateway.id);
    const placement: ShardPlacement = {
      gateway: shard.gateway.until(lost.signal),
      name: shard.name,
      takenAt: performance.now(),
      lost,
      hasSession: false,
      provenance: () => ({ missedUpdates, lapses: lost.signal.aborted ? null : lapses, lastProvenReply: replies.last }),
      onReply: (id) => replies.add(id),
      beforeReward: (score, cancel) => this.confirm(shard, placement, score, cancel),
      settle: (result, cancel) => this.settle(shard, placement, result, cancel),
      release: () => void shard.placements.delete(placement),
    };
    shard.placements.add(placement);
    shard.lastPlacedAt = placement.takenAt;
    if (shard.problem !== null) shard.evict(shard.problem, (each) => each === placement);
    return placement;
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
      this.versions.leaveBehind(shard.gateway.id);
      shard.setProblem("it missed a weight update");
      this.lapse(shard, "it missed a weight update");
    }
    this.write();
  }

  close(): void {
    this.closed = true;
    clearInterval(this.watch);
  }

  /**
   * Loses the placement unless its shard, asked now, proves to have kept up with the others. That comes before the shard stores
   * the reward, since its store can be exported alone.
   */
  private async confirm(shard: Shard, placement: ShardPlacement, score: Score, cancel: AbortSignal): Promise<void> {
    // A re-grading can give a reward to one whose grader failed.
    if (score.reward === null && score.outcome !== "grader_failed") return;
    const since = performance.now();
    const isProven = (): boolean => shard.problem === null && shard.askedAt >= since;
    await this.lookUntil(() => isProven() || placement.lost.signal.aborted, cancel);
    if (!isProven()) shard.evict(shard.problem ?? "it answers too slowly", (each) => each === placement);
  }

  /** An attempt keeps its reward only if its shard missed no update meanwhile. */
  private settle(shard: Shard, placement: ShardPlacement, ended: AttemptResult, cancel: AbortSignal): Settled {
    const lost = placement.lost.signal;
    const wasCancelled = ended.outcome === "cancelled" && cancel.aborted;
    const result =
      lost.aborted && !wasCancelled
        ? voided(ended, messageOf(lost.reason))
        : inSharedCount(ended, this.versions.missedBy(shard.gateway.id) ?? 0);
    const failed = result.outcome === "gateway_failed" || result.outcome === "engine_failed";
    if (failed || result.reward !== null) shard.record(placement, failed);
    return { result, isShardsFault: failed && this.all.some((other) => other !== shard && other.isHealthy) };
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
    const { versions } = this;
    const missed = this.all.map(({ gateway }) => versions.missedBy(gateway.id));
    const updates = versions.state.latest?.updates;
    const readings = new Map<string, WeightsStatus>();
    for (const { gateway, answer } of this.all) {
      if (typeof answer !== "string") readings.set(gateway.id, answer);
      else if (answer === OTHER_MODEL) versions.sawOtherModel(gateway.id);
    }
    versions.observe(readings);

    for (const [at, shard] of this.all.entries()) {
      const { gateway, answer } = shard;
      shard.setProblem(typeof answer === "string" ? answer : versions.problemOf(gateway.id));
      // Its sessions outlive a restart, so they can have sampled new weights under the old version.
      const ranUnwatched = typeof answer !== "string" && !answer.paused && !this.heard?.has(shard);
      if (ranUnwatched && shard.problem !== null) this.lapse(shard, shard.problem);
      // One that is out of sight could catch up before it is next seen, and so hide that it was late.
      const wasAway = !answers(shard) && versions.state.latest?.updates !== updates;
      if (wasAway || versions.missedBy(gateway.id) !== missed[at]) this.lapse(shard, "it missed a weight update");
    }
    this.remember();
    // One shard that is in step shows that no update had begun, also for those that are out of sight.
    const provenAt = Math.max(...this.all.flatMap(({ problem, askedAt }) => (problem === null ? askedAt : [])));
    for (const shard of this.all)
      if (versions.problemOf(shard.gateway.id) === null) shard.inStepUntil = Math.max(shard.inStepUntil, provenAt);
    this.heard = new Set(this.all.filter(answers));
    for (const shard of this.all) this.act(shard);
    this.noticeReplacement();
  }

  private noticeReplacement(): void {
    const isOutdated = this.all.every(({ answer }) => answer === OTHER_MODEL || answer === OTHER_WINDOW);
    this.outdatedSince = isOutdated ? (this.outdatedSince ?? performance.now()) : undefined;
    if (this.outdatedSince !== undefined && performance.now() - this.outdatedSince >= this.options.timeoutMs)
      this.options.onOutdated?.(new Error("every --gateway now serves another model or window; start again to use it"));
  }

  /** From some time since it was last in step, its tokens can bear the wrong version. */
  private lapse(shard: Shard, cause: string): void {
    this.versions.noteLapse(shard.gateway.id);
    shard.evict(cause);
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
      this.write();
      this.canRemember = true;
    } catch (error) {
      if (this.canRemember) log.warn(`the shards' versions cannot be stored: ${messageOf(error)}`);
      this.canRemember = false;
    }
  }

  private write(): void {
    const text = JSON.stringify(this.versions.state);
    if (text === this.written) return;
    replaceFile(this.path, text);
    this.written = text;
  }
}
