import { isDeepStrictEqual } from "node:util";
import { Mutex } from "async-mutex";
import {
  divergenceAtEnd,
  type RecordingQuery,
  type ReplayQuery,
  type RewardInfo,
  rewardOf,
  type SessionOutline,
  type SessionSpec,
} from "../../common/api.js";
import { randomId } from "../../common/digest.js";
import { ApiError } from "../../common/http/errors.js";
import { loadRecording } from "../replay/load.js";
import { readRecording } from "../replay/recording-bytes.js";
import type { SessionRecord } from "../store/store.js";
import { LiveSessions } from "./live-sessions.js";
import { type Ending, Readings, type ResultForm } from "./readings.js";
import type { Services } from "./services.js";
import { Session } from "./session.js";

/** The life of every session. The store is the truth, and an open session is loaded from it on first use. */
export class Sessions {
  private readonly loaded: LiveSessions;
  private readonly readings: Readings;
  /** One recording at a time, since a retry can come while its first try is being stored. */
  private readonly loading = new Mutex();
  /** The requests of each session that has some. */
  private readonly requests = new Map<string, number>();
  private closing: ApiError | undefined;

  constructor(private readonly services: Services) {
    this.loaded = new LiveSessions(services.limits, services.onUnload);
    this.readings = new Readings(services.store);
  }

  /** The sessions in memory, and those of them with a reply in the making or being written. */
  get load(): { live: number; busy: number } {
    const { all } = this.loaded;
    return { live: all.length, busy: all.filter(({ isBusy }) => isBusy).length };
  }

  /** A request is being read, counted or answered. */
  get hasRequests(): boolean {
    return this.requests.size > 0;
  }

  create(spec: SessionSpec, idempotencyKey: string | null): SessionRecord {
    const { store, policy } = this.services;
    const { model, fingerprint } = policy.info;
    const settings = { ...spec, model, fingerprint, ...policy.provenance(spec.sampling) };
    if (settings.token_fields && !settings.has_tokens)
      throw new ApiError("invalid_request", "token_fields: a hosted API shows no tokens");
    const record = store.createSession(randomId(), randomId(), settings, idempotencyKey);
    if (JSON.stringify(record.settings) !== JSON.stringify(settings))
      throw new ApiError("invalid_request", "this Idempotency-Key was used for a session with other settings");
    return record;
  }

  find(id: string): SessionRecord {
    const record = this.services.store.session(id);
    if (!record) throw new ApiError("not_found", "there is no such session");
    return record;
  }

  /** Counts a request against its session's limit, from before its body is read. */
  async admit<T>(id: string, work: () => Promise<T>): Promise<T> {
    const { callsAtOnce } = this.services.limits;
    if (!this.loaded.get(id)) this.find(id);
    const running = this.requests.get(id) ?? 0;
    if (running >= callsAtOnce)
      throw new ApiError("invalid_request", `this session has ${callsAtOnce} calls under way, which is the limit`);
    this.requests.set(id, running + 1);
    try {
      return await work();
    } finally {
      const left = (this.requests.get(id) ?? 1) - 1;
      if (left > 0) this.requests.set(id, left);
      else this.requests.delete(id);
    }
  }

  /** Call the session before the next `await`: while it is idle, another can take its place. */
  open(id: string): Session {
    if (this.closing) throw this.closing;
    const live = this.loaded.get(id);
    if (live && !live.isClosed) return this.loaded.use(id, () => live);
    const record = this.find(id);
    if (record.finalized) throw new ApiError("session_closed", "this session is finalized");
    const { policy } = this.services;
    const { fingerprint, logprobs_mode, sampling } = record.settings;
    if (fingerprint !== policy.info.fingerprint || logprobs_mode !== policy.provenance(sampling).logprobs_mode)
      throw new ApiError("model_changed", "this session began with another model, template or prompt setting");
    return this.loaded.use(id, () => new Session(record, this.services));
  }

  /** Gives a `SessionStatus`, ready to send. */
  status(id: string): Promise<readonly Uint8Array[]> {
    return this.readings.status(this.find(id));
  }

  /** Gives a `Conversation`, ready to send. */
  conversation(id: string): Promise<readonly Uint8Array[]> {
    return this.readings.conversation(this.find(id));
  }

  /** For a resume, or for a fork after so many replies. */
  recording(id: string, query: RecordingQuery): Promise<readonly Uint8Array[]> {
    return this.readings.recording(this.find(id), query);
  }

  async replay(id: string, sealed: Buffer, query: ReplayQuery): Promise<void> {
    const requireIdle = (): SessionRecord => {
      const { record, isBusy } = this.open(id);
      if (isBusy) throw new ApiError("conflict", "this session has a call under way");
      return record;
    };
    const record = requireIdle();
    const recording = await readRecording(sealed);
    await this.loading.runExclusive(() =>
      loadRecording(this.services.store, record, recording, query, () => {
        requireIdle();
        this.loaded.drop(id);
      }),
    );
  }

  setReward(id: string, info: RewardInfo): void {
    const { finalized, rewardInfo } = this.find(id);
    if (!finalized) this.services.store.setReward(id, info);
    else if (!isDeepStrictEqual(JSON.parse(JSON.stringify(info)), rewardInfo))
      throw new ApiError("session_closed", "this session is finalized, so its reward cannot change");
  }

  /** Gives a `SessionResult`, ready to send. */
  async finalize(id: string, form: ResultForm): Promise<readonly Uint8Array[]> {
    const record = this.find(id);
    return this.readings.result(record, form, (await this.seal(record)).summary);
  }

  /** Finalizes it, and derives no rows. */
  async end(id: string): Promise<SessionOutline> {
    const { summary, oldestResumes } = await this.seal(this.find(id));
    return { session_id: id, rows: summary.rows, oldest_resumes: oldestResumes };
  }

  /** Stops all sampling. The sessions stay open in the store, for the next start. */
  async close(): Promise<void> {
    const reason = new ApiError("gateway_failed", "the gateway is shutting down");
    this.closing = reason;
    this.loaded.close();
    await Promise.all([this.readings.close(), ...this.loaded.all.map((session) => session.close(reason))]);
  }

  private async seal(record: SessionRecord): Promise<Ending> {
    const [{ store }, { id }] = [this.services, record];
    // One that was lost on the way has not diverged, and can be resumed.
    const hasEnded = rewardOf(record.rewardInfo) !== null || record.rewardInfo?.outcome === "diverged";
    const replay = hasEnded ? store.replays.status(id) : undefined;
    const divergence = replay && divergenceAtEnd(replay);
    if (divergence) store.replays.diverge(id, divergence);
    store.finalize(id);
    await this.loaded.get(id)?.close(new ApiError("session_closed", "this session was finalized during the call"));
    this.loaded.drop(id);
    this.services.policy.release?.(id);
    const ending = await this.readings.ending(record, store.weights()?.version ?? null);
    store.addSummary(id, ending.summary);
    // A runner's ledger must never get ahead of the turns that it rewards.
    await store.sync();
    return ending;
  }
}
