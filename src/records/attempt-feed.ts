import { join } from "node:path";
import { LEDGER_FILE } from "../../runner/ledger/ledger.js";
import { MIGRATIONS } from "../../runner/ledger/schema.js";
import type { EpisodeFacts, RunFacts } from "./facts.js";
import { RowFeed } from "./row-feed.js";
import { purposeOf } from "./store-reader.js";

type Copied = "sessionId" | "outcome" | "reward" | "detail" | "startedAt" | "endedAt" | "rows" | "grader" | "task";

interface Row extends Pick<EpisodeFacts, Copied> {
  readonly place: number;
  readonly episodeId: string;
  readonly attempt: number;
  readonly runId: string;
  readonly groupId: string;
  readonly taskId: string;
  readonly stages: string | null;
  /** When it ended or was last graded again, or 0. */
  readonly changedAt: number;
}

export interface AttemptFacts extends Row, Pick<EpisodeFacts, "key" | "stageMs"> {
  readonly folder: string;
}

const SELECT = `SELECT a.rowid AS place, episode_id AS episodeId, attempt, run_id AS runId, group_id AS groupId,
    task_id AS taskId, session_id AS sessionId, a.outcome, reward, substr(detail, 1, 200) AS detail,
    started_at AS startedAt, ended_at AS endedAt, coalesce(row_count, 0) AS rows, stage_ms AS stages,
    digest AS grader, task_digest AS task, coalesce(
      (SELECT max(replaced_at) FROM replaced_grades r WHERE r.episode_id = a.episode_id AND r.attempt = a.attempt),
      ended_at, 0) AS changedAt
  FROM attempts a LEFT JOIN graders USING (episode_id, attempt) LEFT JOIN submissions USING (episode_id, attempt)`;

/** Follows the attempts of one ledger. */
export class AttemptFeed {
  private readonly feed: RowFeed<Row>;

  constructor(private readonly folder: string) {
    this.feed = new RowFeed(join(folder, LEDGER_FILE), MIGRATIONS, {
      select: SELECT,
      place: "a.rowid",
      open: "a.outcome IS NULL",
      isOpen: ({ outcome }) => outcome === null,
      revisions: {
        log: "replaced_grades",
        places: "SELECT a.rowid FROM replaced_grades r JOIN attempts a USING (episode_id, attempt) WHERE r.rowid > ?",
      },
    });
  }

  /** Those that have begun, ended or been graded again since the last call. */
  *news(): Generator<AttemptFacts> {
    for (const row of this.feed.news()) {
      // Two runners can give one id to two episodes, while a copy of a store has the start time too.
      const key = `${row.episodeId}.${row.attempt}.${row.startedAt.toString(36)}`;
      yield Object.assign(row, { key, folder: this.folder, stageMs: JSON.parse(row.stages ?? "{}"), stages: null });
    }
  }

  /** Those whose episodes are gone, and that a gateway's store may still hold. */
  prunedSessions(): string[] {
    return this.feed.file.db.prepare<[], string>("SELECT id FROM pruned_sessions").pluck().all();
  }

  runs(): RunFacts[] {
    const query = this.feed.file.db.prepare<[], [string, string]>("SELECT id, settings FROM runs ORDER BY rowid");
    return query
      .raw()
      .all()
      .map(([id, text]) => {
        const settings = JSON.parse(text);
        return { id, name: settings.name ?? null, purpose: purposeOf(settings), settings };
      });
  }

  close(): void {
    this.feed.close();
  }
}
