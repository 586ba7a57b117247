import { gunzipSync, gzipSync } from "node:zlib";
import type Database from "better-sqlite3";
import { changesSchema } from "../../sidecar/link/protocol.js";
import type { AgentWork, Graded } from "../task/outcome.js";
import type { AttemptKey } from "./ledger.js";
import { THIS_ATTEMPT } from "./schema.js";

/** What agents left for their graders, and the grades that a re-grading has replaced. */
export class SubmissionLedger {
  constructor(private readonly db: Database.Database) {}

  add({ episodeId, attempt }: AttemptKey, { taskDigest, graderDigest, outcome, changes }: AgentWork): void {
    const packed = changes && gzipSync(JSON.stringify(changes), { level: 1 });
    this.db
      .prepare("INSERT INTO submissions VALUES (?, ?, ?, ?, ?)")
      .run(episodeId, attempt, taskDigest, outcome, packed);
    this.noteGrader({ episodeId, attempt }, graderDigest);
  }

  find({ episodeId, attempt }: AttemptKey): AgentWork | undefined {
    const query = `SELECT task_digest AS taskDigest, outcome, changes FROM submissions WHERE ${THIS_ATTEMPT}`;
    const row = this.db.prepare(query).get({ episodeId, attempt }) as
      | (Omit<AgentWork, "changes"> & { changes: Buffer | null })
      | undefined;
    return row && { ...row, changes: row.changes && changesSchema.parse(JSON.parse(String(gunzipSync(row.changes)))) };
  }

  replaceGrade({ episodeId, attempt }: AttemptKey, { log, ...verdict }: Graded, graderDigest?: string): void {
    const { outcome, reward, detail } = verdict;
    const info = JSON.stringify(verdict);
    const values = { episodeId, attempt, outcome, reward, detail, info, log, now: Date.now() };
    const statements = [
      `INSERT INTO replaced_grades SELECT episode_id, attempt, reward_info, logs ->> 'grading', @now
        FROM attempts JOIN outputs USING (episode_id, attempt) WHERE ${THIS_ATTEMPT}`,
      `UPDATE attempts SET outcome = @outcome, reward = @reward, detail = @detail, reward_info = @info WHERE ${THIS_ATTEMPT}`,
      `UPDATE outputs SET logs = json_set(logs, '$.grading', @log) WHERE ${THIS_ATTEMPT}`,
    ];
    this.db.transaction(() => {
      for (const statement of statements) this.db.prepare(statement).run(values);
      this.noteGrader({ episodeId, attempt }, graderDigest);
    })();
  }

  private noteGrader({ episodeId, attempt }: AttemptKey, digest: string | undefined): void {
    if (digest) this.db.prepare("REPLACE INTO graders VALUES (?, ?, ?)").run(episodeId, attempt, digest);
  }
}
