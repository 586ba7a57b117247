import { join } from "node:path";
import { type OpenDatabase, openDatabase } from "../../common/database.js";
import { compact, deleteWhere } from "../../common/deletion.js";
import type { GroupStage } from "./groups.js";
import { type AttemptRecord, LEDGER_FILE } from "./ledger.js";
import { MIGRATIONS } from "./schema.js";

type AttemptSummary = Pick<AttemptRecord, "episodeId" | "attempt" | "runId" | "gateway" | "sessionId" | "outcome">;

/** A run's group or a trainer's, with every attempt at its episodes. */
export interface StoredGroup {
  readonly id: string;
  /** Null for a run's. */
  readonly state: GroupStage | null;
  readonly changedAt: number;
  /** Earliest first. */
  readonly attempts: readonly AttemptSummary[];
}

const GROUPS = `SELECT id, max(state) AS state, max(at) AS changedAt,
    json_group_array(json(attempt) ORDER BY place) FILTER (WHERE attempt IS NOT NULL) AS attempts
  FROM (
    SELECT group_id AS id, NULL AS state, coalesce(ended_at, started_at) AS at, rowid AS place,
      json_object('episodeId', episode_id, 'attempt', attempt, 'runId', run_id, 'gateway', gateway,
        'sessionId', session_id, 'outcome', outcome) AS attempt FROM attempts
    UNION ALL SELECT id, state, submitted_at, NULL, NULL FROM groups JOIN group_specs USING (id)
    UNION ALL SELECT group_id, NULL, replaced_at, NULL, NULL FROM replaced_grades JOIN attempts USING (episode_id, attempt)
  ) GROUP BY id`;

/** A ledger, as `prune` sees it. */
export class LedgerPruning {
  private readonly file: OpenDatabase;

  constructor(folder: string, access: "read" | "alone") {
    this.file = openDatabase(join(folder, LEDGER_FILE), MIGRATIONS, access);
  }

  groups(): StoredGroup[] {
    const rows = this.file.db.prepare(GROUPS).all() as (StoredGroup & { attempts: string })[];
    return rows.map((row) => ({ ...row, attempts: JSON.parse(row.attempts) }));
  }

  /** Those whose episodes are gone, and that a gateway's store may still hold. */
  prunedSessions(): string[] {
    return this.file.db.prepare("SELECT id FROM pruned_sessions").pluck().all() as string[];
  }

  /** One commit. A trainer's group leaves its id behind, so that a repeated submission is still not run again. */
  remove(groups: readonly StoredGroup[], sessionIds: readonly string[]): void {
    const { db } = this.file;
    const attempts = groups.flatMap((group) => group.attempts);
    const withList = (sql: string, list: readonly string[]): unknown => db.prepare(sql).run(JSON.stringify(list));
    const [ids, listed] = [groups.map(({ id }) => id), "IN (SELECT value FROM json_each(?))"];
    db.transaction(() => {
      deleteWhere(db, "episode_id", [...new Set(attempts.map(({ episodeId }) => episodeId))]);
      withList(`DELETE FROM group_specs WHERE id ${listed}`, ids);
      withList(`DELETE FROM receipts WHERE id ${listed}`, ids);
      withList(`UPDATE groups SET state = 'cancelled' WHERE state != 'acknowledged' AND id ${listed}`, ids);
      withList("INSERT OR IGNORE INTO pruned_sessions SELECT value FROM json_each(?)", sessionIds);
    })();
  }

  forgetSessions(ids: readonly string[]): void {
    this.file.db
      .prepare("DELETE FROM pruned_sessions WHERE id IN (SELECT value FROM json_each(?))")
      .run(JSON.stringify(ids));
  }

  removeEmptyRuns(): void {
    this.file.db.exec("DELETE FROM runs WHERE id NOT IN (SELECT run_id FROM attempts)");
  }

  compact(): void {
    compact(this.file.db);
  }

  close(): void {
    this.file.close();
  }
}
