import { join } from "node:path";
import type { Exclusion, Fault, RewardInfo, SessionSpec, SessionStatus } from "../../common/api.js";
import { type Access, StoreDatabase } from "../../common/database.js";
import type { BlobReader } from "../../common/stored-bytes.js";
import type { Provenance, WeightsState } from "../turn/tokens.js";
import type { CallRecord, Turn, Warning } from "../turn/types.js";
import { ImageTable } from "./images.js";
import { ReplayTable } from "./replays.js";
import { ROUTES_BLOB, RouteTable } from "./routes.js";
import { MIGRATIONS } from "./schema.js";
import { type Timing, type TurnRow, toColumns, toTurn } from "./turn-row.js";

export const SESSIONS_FILE = "sessions.db";

/** What a session was opened with. It never changes. */
export interface SessionSettings extends SessionSpec, Provenance {
  readonly model: string;
  readonly fingerprint: string;
}

export interface SessionRecord {
  readonly id: string;
  readonly rewardSecret: string;
  readonly settings: SessionSettings;
  readonly rewardInfo: RewardInfo | null;
  readonly openedAt: Date;
  readonly finalized: boolean;
}

/** A call that ended with no turn. */
export interface Failure {
  readonly code: Fault["code"] | "cancelled";
  readonly message: string;
  readonly history: string;
  /** The turn that the call continued. Some agents retry from there with a note added. */
  readonly parent: number | null;
  readonly sampledTokens: number;
  /** The index that the session's next turn will have. */
  readonly nextTurn: number;
}

interface SessionRow {
  id: string;
  reward_secret: string;
  settings: string;
  reward_info: string | null;
  created_at: number;
  finalized_at: number | null;
}

const SESSION_TURNS = `turns LEFT JOIN turn_versions USING (session_id, turn) LEFT JOIN turn_images USING (session_id, turn)
  LEFT JOIN turn_origins USING (session_id, turn) LEFT JOIN replays USING (session_id) WHERE session_id = ? ORDER BY turn`;
/** A fork's replayed turns are accounted for in its source. */
const OWN_TURN = `session_id = @id AND turn NOT IN (SELECT turn FROM turn_origins WHERE session_id = @id AND origin = 'inherited')`;

function toSession(row: SessionRow): SessionRecord {
  return {
    id: row.id,
    rewardSecret: row.reward_secret,
    settings: JSON.parse(row.settings),
    rewardInfo: JSON.parse(row.reward_info ?? "null"),
    openedAt: new Date(row.created_at),
    finalized: row.finalized_at !== null,
  };
}

/** The gateway's database. */
export class SessionStore extends StoreDatabase {
  readonly images = new ImageTable(this);
  readonly routes = new RouteTable(this);
  readonly replays = new ReplayTable(this);

  constructor(folder: string, access: Access) {
    super(join(folder, SESSIONS_FILE), MIGRATIONS, access);
  }

  /** A turn's routes or an image's file, by the name that its table gave it. */
  readonly blob: BlobReader = (name) => {
    const [kind, id = "", key = ""] = name.split("/");
    const bytes = kind === ROUTES_BLOB ? this.routes.bytes(id, Number(key)) : this.images.get(id, key)?.bytes;
    if (!bytes) throw new Error(`the store has lost ${name}`);
    return bytes;
  };

  /** With an idempotency key that was used before, nothing is added and the earlier session is returned. */
  createSession(
    id: string,
    rewardSecret: string,
    settings: SessionSettings,
    idempotencyKey: string | null,
  ): SessionRecord {
    const sql = `INSERT INTO sessions (id, reward_secret, settings, idempotency_key, created_at) VALUES (?, ?, ?, ?, ?)
      ON CONFLICT (idempotency_key) DO UPDATE SET id = id RETURNING *`;
    const [row] = this.sql(sql).all(id, rewardSecret, JSON.stringify(settings), idempotencyKey, Date.now());
    return toSession(row as SessionRow);
  }

  session(id: string): SessionRecord | undefined {
    const row = this.sql("SELECT * FROM sessions WHERE id = ?").get(id) as SessionRow | undefined;
    return row && toSession(row);
  }

  setReward(id: string, info: RewardInfo): void {
    this.sql("UPDATE sessions SET reward_info = ? WHERE id = ?").run(JSON.stringify(info), id);
  }

  finalize(id: string): void {
    this.sql("UPDATE sessions SET finalized_at = coalesce(finalized_at, ?) WHERE id = ?").run(Date.now(), id);
  }

  addTurn(id: string, turn: Turn, call: CallRecord, overrun: number, timing: Timing): void {
    const insert = "INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    this.sql(insert).run(...toColumns(id, turn, call, overrun, timing));
    if (turn.sampled.versions.some(({ version, resumes, replica }) => version !== null || resumes !== 0 || replica))
      this.sql("INSERT INTO turn_versions VALUES (?, ?, ?)").run(id, turn.index, JSON.stringify(turn.sampled.versions));
    if (turn.images)
      this.sql("INSERT INTO turn_images VALUES (?, ?, ?)").run(id, turn.index, JSON.stringify(turn.images));
  }

  setDelivery(id: string, turn: number, delivery: number): void {
    this.sql("UPDATE turns SET delivery = ? WHERE session_id = ? AND turn = ?").run(delivery, id, turn);
  }

  turns(id: string): Turn[] {
    return (this.sql(`SELECT * FROM ${SESSION_TURNS}`).all(id) as TurnRow[]).map(toTurn);
  }

  /** The turns with no ids and no logprobs. */
  outlines(id: string): Turn[] {
    const query = `SELECT turn, parent, keys, branch, label, trainable, offered_tools, x'' AS context_ids,
        x'' AS sampled_ids, x'' AS logprobs, versions, images, prompt_length, reply_length, reply, prompt_digest, sample_digest,
        delivery, origin, divergence
      FROM ${SESSION_TURNS}`;
    return (this.sql(query).all(id) as TurnRow[]).map(toTurn);
  }

  /** Of up to that many of a session's turns. No value is read for it. */
  sizeOfFirst(id: string, turns: number): { turns: number; bytes: number } {
    const query = `SELECT count(*) AS turns, total(length(context_ids) + length(sampled_ids) + length(logprobs)
      + octet_length(call) + octet_length(reply)) AS bytes FROM turns WHERE session_id = ? AND turn < ?`;
    return this.sql(query).get(id, turns) as { turns: number; bytes: number };
  }

  /** The first one stays. */
  addSummary(id: string, summary: object): void {
    this.sql("INSERT OR IGNORE INTO summaries VALUES (?, ?)").run(id, JSON.stringify(summary));
  }

  call(id: string, turn: number): CallRecord {
    return JSON.parse(
      String(this.sql("SELECT call FROM turns WHERE session_id = ? AND turn = ?").pluck().get(id, turn)),
    );
  }

  /** The call as the agent made it, which is what its later calls repeat. */
  sentCall(id: string, turn: number): CallRecord {
    const call = this.call(id, turn);
    return call.sent ? { ...call, ...call.sent } : call;
  }

  callsByLabel(id: string): SessionStatus["calls"] {
    const query = this.sql("SELECT coalesce(label, 'main'), count(*) FROM turns WHERE session_id = ? GROUP BY label");
    return Object.fromEntries(query.raw().all(id) as [string, number][]);
  }

  addFailure(id: string, failure: Failure, timing: Timing): void {
    this.sql(
      "INSERT INTO failures VALUES (@id, @code, @message, @history, @parent, @sampledTokens, @nextTurn, @startedAt, @endedAt)",
    ).run({ id, ...failure, ...timing });
  }

  faults(id: string): Fault[] {
    const rows = this.sql(`SELECT code, message, EXISTS (
        SELECT 1 FROM turns WHERE session_id = f.session_id AND turn >= f.next_turn
          AND (keys ->> 'history' = f.history OR parent = f.parent) AND delivery IS NOT NULL
      ) AS recovered FROM failures f WHERE session_id = ? AND code != 'cancelled' ORDER BY rowid`).all(id) as Fault[];
    return rows.map((row) => ({ ...row, recovered: Boolean(row.recovered) }));
  }

  /** The index of the turn after the first fault whose call was never made again as it was. */
  firstUnrepeatedFault(id: string): number | null {
    const query = `SELECT min(next_turn) FROM failures f WHERE session_id = ? AND code != 'cancelled' AND NOT EXISTS (
      SELECT 1 FROM turns WHERE session_id = f.session_id AND turn >= f.next_turn AND keys ->> 'history' = f.history)`;
    return this.sql<number | null>(query).pluck().get(id) ?? null;
  }

  exclusions(id: string): Exclusion[] {
    return this.sql(`SELECT iif(delivery IS NULL, 'undelivered', label) AS reason, reply_length AS tokens
        FROM turns WHERE ${OWN_TURN} AND (delivery IS NULL OR NOT trainable)
      UNION ALL SELECT 'diverged', reply_length - coalesce(reply ->> '$.refit.constrained', 0)
        FROM turns JOIN replays USING (session_id)
        WHERE ${OWN_TURN} AND divergence IS NOT NULL AND delivery IS NOT NULL AND trainable
      UNION ALL SELECT key, value FROM turns, json_each(reply, '$.refit')
        WHERE ${OWN_TURN} AND value > 0 AND (key != 'constrained' OR (delivery IS NOT NULL AND trainable))
      UNION ALL SELECT 'overrun', overrun FROM turns WHERE session_id = @id AND overrun > 0
      UNION ALL SELECT code, sampled_tokens FROM failures WHERE session_id = @id AND sampled_tokens > 0`).all({
      id,
    }) as Exclusion[];
  }

  /** Answers that did not fit their schema count, as they do for the budget. */
  usage(id: string): SessionStatus["usage"] {
    return this.sql(`SELECT count(*) AS turns, total(prompt_length) AS prompt_tokens,
      total(reply_length) + total(reply ->> '$.refit.unfit') AS completion_tokens
      FROM turns WHERE session_id = ?`).get(id) as SessionStatus["usage"];
  }

  durationMs(id: string, turn: number): number {
    const query = this.sql("SELECT ended_at - started_at FROM turns WHERE session_id = ? AND turn = ?");
    return Number(query.pluck().get(id, turn));
  }

  /** When each of the session's calls ran, earliest first. */
  timings(id: string): Timing[] {
    return this.sql(`SELECT started_at AS startedAt, ended_at AS endedAt FROM turns WHERE session_id = @id
      UNION ALL SELECT started_at, ended_at FROM failures WHERE session_id = @id ORDER BY 1`).all({ id }) as Timing[];
  }

  countWarning(id: string, { code, detail }: Warning, count = 1): void {
    const insert = "INSERT INTO warnings VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count";
    this.sql(insert).run(id, code, detail, count);
  }

  warnings(id: string): SessionStatus["warnings"] {
    return this.sql("SELECT code, detail, count FROM warnings WHERE session_id = ?").all(
      id,
    ) as SessionStatus["warnings"];
  }

  weights(): WeightsState | undefined {
    const state = this.sql("SELECT state FROM weights").pluck().get();
    return state === undefined ? undefined : JSON.parse(String(state));
  }

  setWeights(state: WeightsState): void {
    this.sql("REPLACE INTO weights VALUES (1, ?)").run(JSON.stringify(state));
  }
}
