// Sessions whose agents run in a harness of the user's. Each is an attempt in the ledger, as if that harness were a runner.
import { isDeepStrictEqual } from "node:util";
import { digestOf, withSortedKeys } from "../../common/digest.js";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { shuttingDown } from "../../common/http/server.js";
import { addressIn, type Gateways, type Placement } from "../../runner/gateways/gateways.js";
import type { GroupLedger, GroupRecord } from "../../runner/ledger/groups.js";
import type { AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";
import { OUTSIDE, type OutsideAttempt, OutsideLedger } from "../../runner/ledger/outside.js";
import { type EpisodeIds, episodeIdOf, type Purpose } from "../../runner/task/episodes.js";
import type { AttemptResult, Score } from "../../runner/task/outcome.js";
import { type OutsideSpec, resolveOptions, type SessionDefaults } from "./group-spec.js";
import type { Ending, Opening, OutsideSession } from "./outside-api.js";
import { closeSession, scoreOf } from "./outside-ending.js";

export interface OutsideOptions {
  readonly ledger: Ledger;
  readonly gateways: Gateways;
  readonly draining: AbortSignal;
  readonly defaults: SessionDefaults;
  readonly trainAuxiliary: boolean;
  /** Gives the id of the run that such a session belongs to. */
  openRun(purpose: Purpose, sampling: OutsideSpec["sampling"]): string;
  /** Whether a stored run has this server's model and name. */
  isOwnRun(runId: string): boolean;
  onAttempt(episode: EpisodeIds, result: AttemptResult, willRetry: boolean): void;
  /** The ledger has failed. */
  onError(error: unknown): void;
}

interface Live {
  readonly lease: NodeJS.Timeout;
  readonly placement: Placement | undefined;
  ended?: Promise<void>;
}

/** What a session says of its group. */
interface Wanted {
  readonly groupId: string;
  readonly size: number | null;
  readonly purpose: Purpose;
  readonly spec: OutsideSpec;
}

/** By their names in a request. */
const sharedOf = (purpose: Purpose, spec: OutsideSpec): Record<string, unknown> => ({
  group_size: spec.n,
  task_id: spec.task.id,
  purpose,
  sampling: spec.sampling,
  limits: spec.limits,
  rows: spec.rows,
  max_staleness: spec.maxStaleness,
  with_conversations: spec.withConversations,
});

const unscored = (outcome: "cancelled" | "runner_lost" | "gateway_failed", detail: string): Score => ({
  outcome,
  reward: null,
  detail,
});

export class OutsideSessions {
  private readonly stored: OutsideLedger;
  private readonly groups: GroupLedger<OutsideSpec>;
  private readonly live = new Map<string, Live>();
  /** The last work in line for each group that has any. */
  private readonly turns = new Map<string, Promise<unknown>>();
  private readonly stopped = new AbortController();

  /** Sessions outlive a restart, and each then gets a whole lease. */
  constructor(
    private readonly options: OutsideOptions,
    private readonly onFinished: (group: GroupRecord<OutsideSpec>) => void,
  ) {
    this.stored = new OutsideLedger(options.ledger);
    this.groups = options.ledger.groups();
    for (const attempt of this.stored.open()) this.watch(attempt);
    for (const id of this.groups.runningOutside()) this.finishIfWhole(id);
  }

  /** Sized or not. */
  hasGroup(groupId: string): boolean {
    return this.stored.hasGroup(groupId);
  }

  /** Why a whole group cannot be trained, or null. */
  refusalOf({ runId }: OutsideSpec): string | null {
    return this.options.isOwnRun(runId) ? null : "it was played under another model or --name";
  }

  /** `origin` is this server's. */
  async open(opening: Opening, origin: string): Promise<OutsideSession> {
    const groupId = String(opening.metadata.group_id ?? opening.id);
    await this.inTurn(groupId, () => this.begin(groupId, opening).finally(() => this.finishIfWhole(groupId)));
    await this.options.ledger.sync();
    return this.renew(opening.id, origin);
  }

  renew(id: string, origin: string): OutsideSession {
    const attempt = this.find(id);
    const { sessionId, gateway: name, outcome, reward, detail } = this.recordOf(attempt);
    this.live.get(id)?.lease.refresh();
    const gateway = addressIn(name) ?? null;
    return {
      id,
      session_id: String(sessionId),
      base_url: `${(gateway ?? origin).replace(/\/$/, "")}/sessions/${sessionId}/v1`,
      gateway,
      group_id: attempt.groupId,
      episode_id: attempt.episodeId,
      member: attempt.member,
      outcome,
      reward,
      detail,
    };
  }

  /** The first ending stands. */
  async end(ending: Ending, origin: string): Promise<OutsideSession> {
    await this.endMember(this.find(ending.id), scoreOf(ending));
    await this.options.ledger.sync();
    return this.renew(ending.id, origin);
  }

  /** Ends the open sessions of groups that are closed. */
  async cancel(groupIds: readonly string[]): Promise<void> {
    const open = this.stored.openIn(groupIds);
    await Promise.all(open.map(({ id }) => this.endAttempt(id, unscored("cancelled", "its group was cancelled"))));
  }

  /** Open sessions stay in the ledger, for the next start. */
  async close(): Promise<void> {
    this.stopped.abort();
    for (const { lease } of this.live.values()) clearTimeout(lease);
    await Promise.allSettled([...this.turns.values(), ...[...this.live.values()].map(({ ended }) => ended)]);
  }

  private async begin(groupId: string, opening: Opening): Promise<void> {
    const { ledger, gateways, draining } = this.options;
    const { id, lease_s: leaseS } = opening;
    const digest = digestOf(withSortedKeys(opening));
    if (this.isRepeat(id, digest)) return;
    if (draining.aborted) throw shuttingDown();
    const wanted = this.resolve(groupId, opening);
    const { purpose, spec } = wanted;
    const member = this.placeIn(wanted, opening.member);
    const episode = { id: episodeIdOf(groupId, member), groupId, runId: spec.runId, task: spec.task };
    const earlier = await this.makeWay(episode);

    const placement = await gateways.place(this.stopped.signal, earlier?.gateway ?? null);
    try {
      const attempt = (earlier?.attempt ?? 0) + 1;
      const ids = { episode_id: episode.id, group_id: groupId, task_id: spec.task.id, attempt, purpose };
      const { session_id: sessionId } = await placement.gateway
        .createSession({
          sampling: spec.sampling,
          limits: spec.limits,
          metadata: { ...opening.metadata, ...ids },
          call_rules: opening.call_rules,
          train_auxiliary: this.options.trainAuxiliary,
          ...(spec.withConversations && { with_conversations: true }),
        })
        .catch((error: unknown) => {
          throw new ApiError("unavailable", messageOf(error));
        });
      // Meanwhile the group can have been cancelled, or either id taken.
      this.isRepeat(id, digest);
      this.placeIn(wanted, member);
      const stored = { id, digest, episodeId: episode.id, attempt, groupId, member, leaseS };
      ledger.atomically(() => {
        if (wanted.size !== null && !this.groups.head(groupId)) this.groups.add(groupId, OUTSIDE, purpose, spec);
        ledger.setSession(ledger.begin(episode, placement.name, placement.provenance()), sessionId);
        this.stored.add(stored);
      });
      placement.hasSession = true;
      this.watch(stored, placement);
    } catch (error) {
      placement.release();
      throw error;
    }
  }

  private isRepeat(id: string, digest: string): boolean {
    this.requireOpen();
    const earlier = this.stored.get(id);
    if (earlier && earlier.digest !== digest)
      throw new ApiError("conflict", `the id ${JSON.stringify(id)} belongs to a session with other content`);
    return earlier !== undefined;
  }

  private resolve(groupId: string, { group_size: size = null, ...opening }: Opening): Wanted {
    const { purpose, metadata } = opening;
    const options = resolveOptions({ ...opening, n: size }, this.options.defaults);
    const runId = this.options.openRun(purpose, options.sampling);
    const task = { id: String(metadata.task_id ?? groupId) };
    return { groupId, size, purpose, spec: { ...options, task, runId } };
  }

  /** Throws unless the session can join its group. */
  private placeIn({ groupId, size, purpose, spec }: Wanted, asked: number | null | undefined): number {
    const refusal = (why: string): ApiError => new ApiError("conflict", `the group ${JSON.stringify(groupId)} ${why}`);
    const head = this.groups.head(groupId);
    const taken = this.stored.members(groupId);
    const isRunners = head ? head.digest !== OUTSIDE : this.options.ledger.lastAttempt(episodeIdOf(groupId, 0));
    if (isRunners && taken.length === 0) throw refusal("is a runner's; choose another group_id");
    if (head && head.state !== "running") throw refusal(`is ${head.state}, and takes no more sessions`);
    if (head && size === null) throw refusal("has a group_size, which each of its sessions must state");
    if (!head && size !== null && taken.length > 0) throw refusal("was begun with no group_size");
    if (head) {
      const first = this.groups.record(groupId);
      const [theirs, ours] = [sharedOf(first.purpose, first.spec), sharedOf(purpose, spec)];
      const key = Object.keys(ours).find((each) => !isDeepStrictEqual(ours[each], theirs[each]));
      if (key) throw refusal(`has the ${key} ${JSON.stringify(theirs[key])}, and not ${JSON.stringify(ours[key])}`);
      if (first.spec.runId !== spec.runId) throw refusal("was begun under another model or --name");
    }
    const gap = taken.findIndex((member, at) => member !== at);
    const member = asked ?? (gap < 0 ? taken.length : gap);
    if (size === null || member < size) return member;
    throw refusal(
      asked == null ? `has its ${size} sessions; to replace one, give its member` : `has no member ${asked}`,
    );
  }

  /** Gives the episode's last attempt, once that has ended. To try a scored episode again would pick among rewards. */
  private async makeWay({ id: episodeId, groupId }: EpisodeIds): Promise<AttemptRecord | undefined> {
    if (!this.options.ledger.lastAttempt(episodeId)) return undefined;
    const open = this.stored.openIn([groupId]).find((each) => each.episodeId === episodeId);
    if (open) await this.endAttempt(open.id, unscored("cancelled", "another attempt has taken its place"));
    const last = this.options.ledger.lastAttempt(episodeId);
    if (last && last.reward !== null)
      throw new ApiError("conflict", `the episode ${JSON.stringify(episodeId)} has a reward, so it is not tried again`);
    return last;
  }

  private watch(attempt: OutsideAttempt, placement?: Placement): void {
    const { id, leaseS } = attempt;
    const fail = (error: unknown): unknown => this.stopped.signal.aborted || this.options.onError(error);
    const silent = unscored("runner_lost", `its harness was silent for ${leaseS} s`);
    const lease = setTimeout(() => this.endMember(attempt, silent).catch(fail), leaseS * 1000).unref();
    this.live.set(id, { lease, placement });
  }

  private async endMember({ id, groupId }: OutsideAttempt, score: Score): Promise<void> {
    await this.endAttempt(id, score);
    await this.inTurn(groupId, async () => this.finishIfWhole(groupId));
  }

  private async endAttempt(id: string, score: Score): Promise<void> {
    const live = this.live.get(id);
    if (!live) return;
    live.ended ??= this.record(id, live, score).catch((error: unknown) => {
      live.ended = undefined;
      throw error;
    });
    await live.ended;
  }

  private async record(id: string, { lease, placement }: Live, given: Score): Promise<void> {
    const { ledger, gateways, isOwnRun, onAttempt } = this.options;
    const attempt = this.recordOf(this.find(id));
    const { episodeId, groupId, runId, taskId } = attempt;
    const score = isOwnRun(runId)
      ? given
      : unscored("gateway_failed", "the server came back with another model or --name");
    const result = await closeSession(score, { attempt, gateways, placement, stop: this.stopped.signal });
    if (!result.session) this.requireOpen();
    await ledger.finish({ episodeId, attempt: attempt.attempt }, result, attempt.gateway !== null);
    clearTimeout(lease);
    placement?.release();
    this.live.delete(id);
    onAttempt({ id: episodeId, groupId, runId, task: { id: taskId } }, result, false);
  }

  private finishIfWhole(groupId: string): void {
    const head = this.groups.head(groupId);
    if (head?.digest !== OUTSIDE || head.state !== "running") return;
    const members = this.stored.members(groupId);
    const hasEnded = (member: number): unknown =>
      this.options.ledger.lastAttempt(episodeIdOf(groupId, member))?.outcome;
    const group = this.groups.record(groupId);
    if (members.length < group.spec.n || !members.every(hasEnded)) return;
    this.groups.finish(groupId);
    this.onFinished(group);
  }

  /** So that two sessions do not take one place, and a group does not finish while one is being replaced. */
  private inTurn(groupId: string, work: () => Promise<void>): Promise<void> {
    const done = (this.turns.get(groupId) ?? Promise.resolve()).then(work);
    const turn: Promise<unknown> = done
      .catch(() => undefined)
      .then(() => this.turns.get(groupId) === turn && this.turns.delete(groupId));
    this.turns.set(groupId, turn);
    return done;
  }

  private find(id: string): OutsideAttempt {
    this.requireOpen();
    const attempt = this.stored.get(id);
    if (!attempt) throw new ApiError("not_found", `no session was opened with the id ${JSON.stringify(id)}`);
    return attempt;
  }

  private recordOf(attempt: OutsideAttempt): AttemptRecord {
    return this.options.ledger.attempt(attempt) as AttemptRecord;
  }

  private requireOpen(): void {
    if (this.stopped.signal.aborted) throw shuttingDown();
  }
}
