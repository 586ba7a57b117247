import { join } from "node:path";
import { type OpenDatabase, openDatabase } from "../../common/database.js";
import { LEDGER_FILE } from "./ledger.js";
import { MIGRATIONS } from "./schema.js";

export interface PastAttempt {
  readonly attempt: number;
  readonly sessionId: string | null;
  readonly startedAt: number;
  /** When it ended or was last graded again, or 0. */
  readonly changedAt: number;
}

/** Whether the attempt opened this session. A runner can die, or lose the reply, before it notes the session's id. */
export function opened(
  { attempt, sessionId }: Pick<PastAttempt, "attempt" | "sessionId">,
  id: string,
  metadata: Readonly<Record<string, unknown>>,
): boolean {
  return sessionId === null ? attempt === metadata.attempt : sessionId === id;
}

/** Reads all of an episode's attempts from a ledger, which tells whose a session is, and a copy from a namesake. */
export class AttemptHistory {
  private readonly file: OpenDatabase;
  /** Earliest first. */
  readonly of: (episodeId: string) => PastAttempt[];
  readonly wasPruned: (sessionId: string) => boolean;

  constructor(folder: string) {
    this.file = openDatabase(join(folder, LEDGER_FILE), MIGRATIONS, "read");
    const query = this.file.db.prepare(`SELECT attempt, session_id AS sessionId, started_at AS startedAt, coalesce(
        (SELECT max(replaced_at) FROM replaced_grades r WHERE r.episode_id = a.episode_id AND r.attempt = a.attempt),
        ended_at, 0) AS changedAt
      FROM attempts a WHERE episode_id = ? ORDER BY attempt`);
    this.of = (episodeId) => query.all(episodeId) as PastAttempt[];
    const pruned = this.file.db.prepare("SELECT 1 FROM pruned_sessions WHERE id = ?");
    this.wasPruned = (sessionId) => pruned.get(sessionId) !== undefined;
  }

  close(): void {
    this.file.close();
  }
}
