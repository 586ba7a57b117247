// What a session has still to replay, where its replayed turns came from, and whether it has diverged.
import type { ReplayStatus } from "../../common/api.js";
import type { StoreDatabase } from "../../common/database.js";
import type { CallRecord, Turn, TurnOrigin } from "../turn/types.js";
import type { StoredRoutes } from "./routes.js";

/** A recorded turn, but for its arrays. It names its parent by that one's reply, since a replay can change their order. */
export interface RecordedHead {
  readonly turn: Omit<Turn, "index" | "parent" | "keys" | "delivery" | "contextIds" | "sampled" | "origin" | "isVoid">;
  readonly versions: Turn["sampled"]["versions"];
  readonly parentId: string | null;
  readonly call: CallRecord;
  readonly origin: TurnOrigin;
  /** The agent had this reply, and it was no side call's. A replay that lacks it has diverged. */
  readonly isRequired: boolean;
  /** How long to keep the agent waiting for it. */
  readonly waitMs: number;
  readonly routes?: StoredRoutes["shape"] | undefined;
}

/** As the columns of `turns` and `turn_routes` hold them. */
export interface RecordedBytes {
  readonly contextIds: Uint8Array;
  readonly sampledIds: Uint8Array;
  readonly logprobs: Uint8Array;
  readonly experts: Uint8Array | null;
}

export interface RecordedTurn extends RecordedBytes {
  readonly head: RecordedHead;
}

/** A value in a recorded result, such as a temporary folder's name, that is another in this sandbox. */
export interface StaleName {
  readonly was: string;
  readonly now: string;
  /** The agent itself made it up, for a command, a sub-agent or a saved result. */
  readonly isHandle: boolean;
}

export class ReplayTable {
  constructor(private readonly db: StoreDatabase) {}

  /** It counts only once the replay has begun. Gives about how many bytes it took. */
  add(sessionId: string, { head, contextIds, sampledIds, logprobs, experts }: RecordedTurn): number {
    const values = [JSON.stringify(head), contextIds, sampledIds, logprobs, experts];
    this.db
      .sql("INSERT INTO recorded_turns VALUES (?, ?, ?, ?, ?, ?, ?)")
      .run(sessionId, head.turn.reply.id, ...values);
    return values.reduce((sum, value) => sum + (value?.length ?? 0), 0);
  }

  /** Of a replay that never began. */
  discard(sessionId: string): void {
    this.db.sql("DELETE FROM recorded_turns WHERE session_id = ?").run(sessionId);
  }

  begin(sessionId: string): void {
    this.db.sql("INSERT INTO replays VALUES (?, NULL)").run(sessionId);
  }

  /** In the order that they were recorded. */
  waiting(sessionId: string): RecordedHead[] {
    const query = this.db.sql<string>(
      "SELECT head FROM recorded_turns t JOIN replays USING (session_id) WHERE session_id = ? ORDER BY t.rowid",
    );
    return query
      .pluck()
      .all(sessionId)
      .map((head) => JSON.parse(head));
  }

  bytes(sessionId: string, { turn }: RecordedHead): RecordedBytes {
    const query = `SELECT context_ids AS contextIds, sampled_ids AS sampledIds, logprobs, experts
      FROM recorded_turns WHERE session_id = ? AND reply_id = ?`;
    return this.db.sql<RecordedBytes>(query).get(sessionId, turn.reply.id) as RecordedBytes;
  }

  /** Of the turns that wait, in bytes. */
  size(sessionId: string): number {
    const query = `SELECT total(octet_length(head) + length(context_ids) + length(sampled_ids) + length(logprobs)
      + coalesce(length(experts), 0)) FROM recorded_turns WHERE session_id = ?`;
    return Number(this.db.sql(query).pluck().get(sessionId));
  }

  /** The recorded turn has become this one. */
  markReplayed(sessionId: string, { index, reply, origin }: Turn, staleNames: readonly StaleName[]): void {
    this.db.sql("DELETE FROM recorded_turns WHERE session_id = ? AND reply_id = ?").run(sessionId, reply.id);
    this.db
      .sql("INSERT INTO turn_origins VALUES (?, ?, ?, ?)")
      .run(sessionId, index, origin, JSON.stringify(staleNames));
  }

  staleNames(sessionId: string): StaleName[] {
    const query = "SELECT stale_names FROM turn_origins WHERE session_id = ? ORDER BY turn";
    return this.db
      .sql<string>(query)
      .pluck()
      .all(sessionId)
      .flatMap((names) => JSON.parse(names));
  }

  /** The first cause stays. */
  diverge(sessionId: string, cause: string): void {
    this.db.sql("UPDATE replays SET divergence = coalesce(divergence, ?) WHERE session_id = ?").run(cause, sessionId);
  }

  /** Undefined for a session that was given no recording. */
  status(sessionId: string): ReplayStatus | undefined {
    const query = `SELECT divergence,
        (SELECT count(*) FROM turn_origins o WHERE o.session_id = r.session_id) AS replayed,
        (SELECT count(*) FROM recorded_turns t WHERE t.session_id = r.session_id AND head ->> 'isRequired') AS left
      FROM replays r WHERE session_id = ?`;
    return this.db.sql<ReplayStatus>(query).get(sessionId);
  }
}
