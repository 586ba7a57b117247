import { join } from "node:path";
import { type OpenDatabase, openDatabase } from "../../common/database.js";
import { compact, deleteWhere } from "../../common/deletion.js";
import { MIGRATIONS } from "./schema.js";
import { SESSIONS_FILE } from "./store.js";

export interface SessionSummary {
  readonly id: string;
  readonly isOpen: boolean;
  readonly changedAt: number;
  /** What a runner put in its metadata, if one opened it. */
  readonly episodeId: unknown;
  readonly attempt: unknown;
}

const SESSIONS = `SELECT id, finalized_at IS NULL AS isOpen, coalesce(finalized_at, (SELECT max(ended_at) FROM (
      SELECT ended_at FROM turns WHERE session_id = id UNION ALL SELECT ended_at FROM failures WHERE session_id = id
    )), created_at) AS changedAt,
    settings ->> '$.metadata.episode_id' AS episodeId, settings ->> '$.metadata.attempt' AS attempt
  FROM sessions`;

/** A gateway's store, as `prune` sees it. */
export class SessionPruning {
  private readonly file: OpenDatabase;

  constructor(folder: string, access: "read" | "alone") {
    this.file = openDatabase(join(folder, SESSIONS_FILE), MIGRATIONS, access);
  }

  sessions(): SessionSummary[] {
    const rows = this.file.db.prepare(SESSIONS).all() as SessionSummary[];
    return rows.map((row) => ({ ...row, isOpen: Boolean(row.isOpen) }));
  }

  /** One commit. An id that is not here is passed over. */
  remove(ids: readonly string[]): void {
    const { db } = this.file;
    db.transaction(() => {
      deleteWhere(db, "session_id", ids);
      db.prepare("DELETE FROM sessions WHERE id IN (SELECT value FROM json_each(?))").run(JSON.stringify(ids));
    })();
  }

  compact(): void {
    compact(this.file.db);
  }

  close(): void {
    this.file.close();
  }
}
