import { join } from "node:path";
import { promisify } from "node:util";
import { gunzipSync, gzip, gzipSync } from "node:zlib";
import type { ForkSource, RewardInfo, SessionResult } from "../../common/api.js";
import { type Access, StoreDatabase } from "../../common/database.js";
import { changesSchema } from "../../sidecar/link/protocol.js";
import { type Episode, type EpisodeIds, episodeIdOf } from "../task/episodes.js";
import type { AgentWork, AttemptResult, Graded, Outcome } from "../task/outcome.js";
import type { Provenance } from "../task/provenance.js";
import { textOfCopy } from "../task/session-copy.js";
import { Copies } from "./copies.js";
import { GroupLedger } from "./groups.js";
import { MIGRATIONS } from "./schema.js";

export const LEDGER_FILE = "ledger.db";

export interface AttemptRecord {
  readonly episodeId: string;
  readonly attempt: number;
  readonly runId: string;
  readonly groupId: string;
  readonly taskId: string;
  readonly gateway: string | null;
  readonly sessionId: string | null;
  readonly outcome: Outcome | null;
  readonly reward: number | null;
  readonly detail: string | null;
  readonly rewardInfo: RewardInfo | null;
  readonly rowCount: number | null;
  readonly warnings: AttemptResult["warnings"] | null;
  readonly forkedFrom: ForkSource | null;
  readonly provenance: Provenance | null;
}

export type AttemptKey = Pick<AttemptRecord, "episodeId" | "attempt">;

export type AttemptHead = Pick<AttemptRecord, "attempt" | "runId" | "gateway" | "reward">;

export type AttemptOutputs = Pick<AttemptResult, "agentResult" | "logs">;

const SELECT = `SELECT episode_id AS episodeId, attempt, run_id AS runId, group_id AS groupId, task_id AS taskId, gateway,
  session_id AS sessionId, outcome, reward, detail, reward_info AS rewardInfo, row_count AS rowCount, warnings,
  forked_from AS forkedFrom, provenance FROM attempts LEFT JOIN attempt_origins USING (episode_id, attempt)`;
const THIS_ATTEMPT = "episode_id = @episodeId AND attempt = @attempt";

/** The attempts that end with their runner. An agent that runs elsewhere does not. */
export const UNDER_WAY = "outcome IS NULL AND episode_id NOT IN (SELECT episode_id FROM outside_attempts)";
export const LOST = { outcome: "runner_lost", detail: "the runner died" } as const;

/** So many take about a millisecond to pack. More go to another thread. */
const FEW_CHARS = 64 * 1024;
const gzipped = (text: string): Buffer | Promise<Buffer> =>
  text.length <= FEW_CHARS ? gzipSync(text, { level: 1 }) : promisify(gzip)(text, { level: 1 });

function withJson<T>(row: unknown, columns: readonly (keyof T & string)[]): T {
  const values = row as Record<string, string | null>;
  return { ...values, ...Object.fromEntries(columns.map((name) => [name, JSON.parse(values[name] ?? "null")])) } as T;
}

const toAttempt = (row: unknown): AttemptRecord =>
  withJson<AttemptRecord>(row, ["rewardInfo", "warnings", "forkedFrom", "provenance"]);

/** The runner's database: runs, every attempt at each episode, and trainers' groups. */
export class Ledger extends StoreDatabase {
  readonly copies = new Copies(this);

  constructor(folder: string, access: Access) {
    super(join(folder, LEDGER_FILE), MIGRATIONS, access);
  }

  /** A run that is stored already gets these settings. */
  addRun(id: string, settings: object): void {
    const insert = "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET settings = excluded.settings";
    this.sql(insert).run(id, JSON.stringify(settings), Date.now());
  }

  run(id: string): Record<string, unknown> | undefined {
    const settings = this.sql<string>("SELECT settings FROM runs WHERE id = ?").pluck().get(id);
    return settings && JSON.parse(settings);
  }

  /** Only one runner writes to a ledger, so an attempt that is unfinished when it starts belongs to one that died. */
  markLost(): AttemptRecord[] {
    const lost = this.sql(`${SELECT} WHERE ${UNDER_WAY}`).all().map(toAttempt);
    this.sql(`UPDATE attempts SET outcome = @outcome, detail = @detail WHERE ${UNDER_WAY}`).run(LOST);
    return lost;
  }

  begin(episode: EpisodeIds, gateway: string | null, provenance: Provenance | null = null): AttemptKey {
    const { id: episodeId, runId, groupId, task, fork } = episode;
    const attempt = (this.lastAttempt(episodeId)?.attempt ?? 0) + 1;
    this.atomically(() => {
      this.sql(`INSERT INTO attempts (episode_id, attempt, run_id, group_id, task_id, gateway, started_at)
        VALUES (?, ?, ?, ?, ?, ?, ?)`).run(episodeId, attempt, runId, groupId, task.id, gateway, Date.now());
      const forkedFrom = fork ? JSON.stringify(fork) : null;
      this.sql("INSERT INTO attempt_origins VALUES (?, ?, ?, ?)").run(
        episodeId,
        attempt,
        forkedFrom,
        JSON.stringify(provenance),
      );
      this.setTaskMetadata(groupId, task.metadata);
    });
    return { episodeId, attempt };
  }

  /** No id covers it, so a group that has begun can get another. */
  setTaskMetadata(groupId: string, metadata: unknown): void {
    const upsert = `INSERT INTO task_metadata VALUES (?, ?)
      ON CONFLICT DO UPDATE SET metadata = excluded.metadata WHERE metadata != excluded.metadata`;
    if (metadata == null) this.sql("DELETE FROM task_metadata WHERE group_id = ?").run(groupId);
    else this.sql(upsert).run(groupId, JSON.stringify(metadata));
  }

  taskMetadata(groupId: string): unknown {
    const text = this.sql<string>("SELECT metadata FROM task_metadata WHERE group_id = ?").pluck().get(groupId);
    return text && JSON.parse(text);
  }

  setProvenance(key: AttemptKey, provenance: Provenance): void {
    const update = `UPDATE attempt_origins SET provenance = @provenance WHERE ${THIS_ATTEMPT}`;
    this.sql(update).run({ ...key, provenance: JSON.stringify(provenance) });
  }

  /** Records an attempt that could not begin. */
  refuse(episode: Episode, detail: string): void {
    const update = `UPDATE attempts SET outcome = 'setup_failed', detail = @detail, row_count = 0, ended_at = started_at
      WHERE ${THIS_ATTEMPT}`;
    this.atomically(() => this.sql(update).run({ ...this.begin(episode, null), detail }));
  }

  setSession(key: AttemptKey, sessionId: string): void {
    this.sql(`UPDATE attempts SET session_id = @sessionId WHERE ${THIS_ATTEMPT}`).run({ ...key, sessionId });
  }

  async finish(key: AttemptKey, result: AttemptResult, keepRows: boolean): Promise<void> {
    const { outcome, reward, detail, rewardInfo, session, warnings, stageMs, agentResult, logs, work } = result;
    const copy = keepRows ? session?.copy : undefined;
    if (copy?.digests.length) await this.copies.writeParts(key.episodeId, key.attempt, copy);
    const texts = Object.entries({ rewardInfo, warnings, stageMs, agentResult, logs }).map(([name, value]) => [
      name,
      JSON.stringify(value),
    ]);
    const values = {
      ...key,
      ...Object.fromEntries(texts),
      outcome,
      reward,
      detail,
      rowCount: session?.rows ?? 0,
      session: session && copy ? textOfCopy(copy, session.oldest_resumes) : null,
      grader: work?.graderDigest ?? null,
      endedAt: Date.now(),
    };
    const packing = work?.changes && gzipped(JSON.stringify(work.changes));
    const changes = packing instanceof Promise ? await packing : packing;
    this.atomically(() => {
      this.sql(`UPDATE attempts SET outcome = @outcome, reward = @reward, detail = @detail, reward_info = @rewardInfo,
        row_count = @rowCount, warnings = @warnings, stage_ms = @stageMs, grader_digest = @grader, ended_at = @endedAt
        WHERE ${THIS_ATTEMPT}`).run(values);
      this.sql("INSERT INTO outputs VALUES (@episodeId, @attempt, @agentResult, @logs, @session)").run(values);
      const insert = "INSERT INTO submissions VALUES (@episodeId, @attempt, @taskDigest, @outcome, @changes)";
      if (work) this.sql(insert).run({ ...key, ...work, changes });
    });
  }

  /** The earlier grade is kept, in `replaced_grades`. */
  replaceGrade({ episodeId, attempt }: AttemptKey, { log, ...verdict }: Graded, grader: string | null = null): void {
    const { outcome, reward, detail } = verdict;
    const info = JSON.stringify(verdict);
    const values = { episodeId, attempt, outcome, reward, detail, info, log, grader, now: Date.now() };
    const statements = [
      `INSERT INTO replaced_grades SELECT episode_id, attempt, reward_info, logs ->> 'grading', @now
        FROM attempts JOIN outputs USING (episode_id, attempt) WHERE ${THIS_ATTEMPT}`,
      `UPDATE attempts SET outcome = @outcome, reward = @reward, detail = @detail, reward_info = @info,
        grader_digest = coalesce(@grader, grader_digest) WHERE ${THIS_ATTEMPT}`,
      `UPDATE outputs SET logs = json_set(logs, '$.grading', @log) WHERE ${THIS_ATTEMPT}`,
    ];
    this.atomically(() => {
      for (const statement of statements) this.sql(statement).run(values);
    });
  }

  lastAttempt(episodeId: string): AttemptRecord | undefined {
    const row = this.sql(`${SELECT} WHERE episode_id = ? ORDER BY attempt DESC LIMIT 1`).get(episodeId);
    return row ? toAttempt(row) : undefined;
  }

  /** False only if none of the group's episodes has an attempt. Their ids begin with its own and `-`, which `.` follows. */
  mayHaveBegun(groupId: string): boolean {
    const query = "SELECT 1 FROM attempts WHERE episode_id > ? AND episode_id < ?";
    return this.sql(query).get(`${groupId}-`, `${groupId}.`) !== undefined;
  }

  /** One for each of a group's `n` episodes. */
  lastAttempts(groupId: string, n: number): (AttemptRecord | undefined)[] {
    return Array.from({ length: n }, (_, at) => this.lastAttempt(episodeIdOf(groupId, at)));
  }

  /** The same in one statement, without what can be large. */
  lastAttemptHeads(groupId: string, n: number): (AttemptHead | undefined)[] {
    const query = `SELECT attempt, run_id AS runId, gateway, reward FROM json_each(?) LEFT JOIN attempts
      ON episode_id = value AND attempt = (SELECT max(attempt) FROM attempts WHERE episode_id = value) ORDER BY key`;
    const ids = Array.from({ length: n }, (_, at) => episodeIdOf(groupId, at));
    const rows = this.sql<AttemptHead>(query).all(JSON.stringify(ids));
    return rows.map((row) => (row.attempt === null ? undefined : row));
  }

  attempt({ episodeId, attempt }: AttemptKey): AttemptRecord | undefined {
    const row = this.sql(`${SELECT} WHERE ${THIS_ATTEMPT}`).get({ episodeId, attempt });
    return row ? toAttempt(row) : undefined;
  }

  outputs({ episodeId, attempt }: AttemptKey): AttemptOutputs | undefined {
    const query = `SELECT agent_result AS agentResult, logs FROM outputs WHERE ${THIS_ATTEMPT}`;
    const row = this.sql(query).get({ episodeId, attempt });
    return row ? withJson<AttemptOutputs>(row, ["agentResult", "logs"]) : undefined;
  }

  /** Its session's result, if another gateway holds that. */
  copy({ episodeId, attempt }: AttemptKey): SessionResult | undefined {
    const query = `SELECT session FROM outputs WHERE ${THIS_ATTEMPT}`;
    const text = this.sql<string | null>(query).pluck().get({ episodeId, attempt });
    return text ? this.copies.read(text) : undefined;
  }

  /** What the agent left for its grader. */
  work({ episodeId, attempt }: AttemptKey): AgentWork | undefined {
    const query = `SELECT task_digest AS taskDigest, outcome, changes FROM submissions WHERE ${THIS_ATTEMPT}`;
    const row = this.sql<Omit<AgentWork, "changes"> & { changes: Buffer | null }>(query).get({ episodeId, attempt });
    return row && { ...row, changes: row.changes && changesSchema.parse(JSON.parse(String(gunzipSync(row.changes)))) };
  }

  groups<Spec>(): GroupLedger<Spec> {
    return new GroupLedger(this);
  }
}
