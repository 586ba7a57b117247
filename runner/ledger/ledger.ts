import { join } from "node:path";
import { type RewardInfo, type SessionResult, sessionResultSchema } from "../../common/api.js";
import { type Access, type OpenDatabase, openDatabase } from "../../common/database.js";
import type { Episode } from "../task/episodes.js";
import type { AttemptResult, Outcome } from "../task/outcome.js";
import { GroupLedger } from "./groups.js";
import { MIGRATIONS, THIS_ATTEMPT } from "./schema.js";
import { SubmissionLedger } from "./submissions.js";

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
}

export type AttemptKey = Pick<AttemptRecord, "episodeId" | "attempt">;

export interface AttemptOutputs extends Pick<AttemptResult, "agentResult" | "logs"> {
  readonly session: SessionResult | null;
}

const SELECT = `SELECT episode_id AS episodeId, attempt, run_id AS runId, group_id AS groupId, task_id AS taskId, gateway,
  session_id AS sessionId, outcome, reward, detail, reward_info AS rewardInfo, row_count AS rowCount, warnings FROM attempts`;

function withJson<T>(row: unknown, columns: readonly (keyof T & string)[]): T {
  const values = row as Record<string, string | null>;
  return { ...values, ...Object.fromEntries(columns.map((name) => [name, JSON.parse(values[name] ?? "null")])) } as T;
}

const toAttempt = (row: unknown): AttemptRecord => withJson<AttemptRecord>(row, ["rewardInfo", "warnings"]);

/** The runner's database: runs, every attempt at each episode, and trainers' groups. */
export class Ledger {
  private readonly file: OpenDatabase;

  constructor(folder: string, access: Access) {
    this.file = openDatabase(join(folder, LEDGER_FILE), MIGRATIONS, access);
  }

  /** A run that is stored already gets these settings. */
  addRun(id: string, settings: object): void {
    const insert = "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET settings = excluded.settings";
    this.file.db.prepare(insert).run(id, JSON.stringify(settings), Date.now());
  }

  run(id: string): Record<string, unknown> | undefined {
    const settings = this.file.db.prepare("SELECT settings FROM runs WHERE id = ?").pluck().get(id);
    return settings === undefined ? undefined : JSON.parse(String(settings));
  }

  /** Each run's settings, by its id. */
  runs(): Map<string, Record<string, unknown>> {
    const rows = this.file.db.prepare("SELECT id, settings FROM runs ORDER BY rowid").raw().all() as [string, string][];
    return new Map(rows.map(([id, settings]) => [id, JSON.parse(settings)]));
  }

  /** Only one runner writes to a ledger, so an attempt that is unfinished when it starts belongs to one that died. */
  markLost(): AttemptRecord[] {
    const lost = this.file.db.prepare(`${SELECT} WHERE outcome IS NULL`).all().map(toAttempt);
    this.file.db.exec("UPDATE attempts SET outcome = 'runner_lost', detail = 'the runner died' WHERE outcome IS NULL");
    return lost;
  }

  begin({ id: episodeId, runId, groupId, task }: Episode, gateway: string | null): AttemptKey {
    const attempt = (this.lastAttempt(episodeId)?.attempt ?? 0) + 1;
    this.file.db
      .prepare(
        "INSERT INTO attempts (episode_id, attempt, run_id, group_id, task_id, gateway, started_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
      )
      .run(episodeId, attempt, runId, groupId, task.id, gateway, Date.now());
    return { episodeId, attempt };
  }

  /** Records an attempt that could not begin. */
  refuse(episode: Episode, detail: string): void {
    const update = `UPDATE attempts SET outcome = 'setup_failed', detail = @detail, row_count = 0, ended_at = started_at
      WHERE ${THIS_ATTEMPT}`;
    const { db } = this.file;
    db.transaction(() => db.prepare(update).run({ ...this.begin(episode, null), detail }))();
  }

  setSession(key: AttemptKey, sessionId: string): void {
    this.file.db
      .prepare(`UPDATE attempts SET session_id = @sessionId WHERE ${THIS_ATTEMPT}`)
      .run({ ...key, sessionId });
  }

  finish(key: AttemptKey, result: AttemptResult, keepRows: boolean): void {
    const { db } = this.file;
    const { outcome, reward, detail, rewardInfo, session, warnings, stageMs, agentResult, logs } = result;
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
      rowCount: session?.trajectories.length ?? 0,
      session: keepRows ? JSON.stringify(session) : null,
      endedAt: Date.now(),
    };
    db.transaction(() => {
      db.prepare(`UPDATE attempts SET outcome = @outcome, reward = @reward, detail = @detail, reward_info = @rewardInfo,
        row_count = @rowCount, warnings = @warnings, stage_ms = @stageMs, ended_at = @endedAt WHERE ${THIS_ATTEMPT}`).run(
        values,
      );
      db.prepare("INSERT INTO outputs VALUES (@episodeId, @attempt, @agentResult, @logs, @session)").run(values);
      if (result.work) this.submissions().add(key, result.work);
    })();
  }

  lastAttempt(episodeId: string): AttemptRecord | undefined {
    const row = this.file.db.prepare(`${SELECT} WHERE episode_id = ? ORDER BY attempt DESC LIMIT 1`).get(episodeId);
    return row ? toAttempt(row) : undefined;
  }

  /** Each episode's last attempt, with a group's episodes next to each other. */
  *lastAttempts(): Generator<AttemptRecord> {
    const query = `${SELECT} JOIN (SELECT group_id, min(rowid) AS place FROM attempts GROUP BY group_id) USING (group_id)
      WHERE attempt = (SELECT max(attempt) FROM attempts a WHERE a.episode_id = attempts.episode_id)
      ORDER BY place, length(episode_id), episode_id`;
    for (const row of this.file.db.prepare(query).iterate()) yield toAttempt(row);
  }

  outputs({ episodeId, attempt }: AttemptKey): AttemptOutputs | undefined {
    const query = `SELECT agent_result AS agentResult, logs, session FROM outputs WHERE ${THIS_ATTEMPT}`;
    const row = this.file.db.prepare(query).get({ episodeId, attempt });
    const outputs = row ? withJson<AttemptOutputs>(row, ["agentResult", "logs", "session"]) : undefined;
    // The schema fills in the fields that an older copy lacks.
    return outputs && { ...outputs, session: sessionResultSchema.nullable().parse(outputs.session) };
  }

  groups<Spec>(): GroupLedger<Spec> {
    return new GroupLedger(this.file.db);
  }

  submissions(): SubmissionLedger {
    return new SubmissionLedger(this.file.db);
  }

  sync(): Promise<void> {
    return this.file.sync();
  }

  close(): void {
    this.file.close();
  }
}
