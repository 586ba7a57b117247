// What trainers found when they compared their logprobs with the recorded ones.
import type { Version } from "../../common/api.js";
import type { StoreDatabase } from "../../common/database.js";

/** The tokens that one replica sampled with one version. */
export interface GapPart {
  readonly version: Version | null;
  readonly replica: string | null;
  /** The trainer held these weights. Tokens of older ones drift. */
  readonly present: boolean;
  readonly tokens: number;
  /** Of the absolute gap. */
  readonly mean: number;
  readonly largest: number;
  /** The mean of the trainer's logprob less the recorded one. */
  readonly bias: number;
}

export interface LogprobCheck {
  /** The trainer's. */
  readonly version: Version | null;
  readonly parts: readonly GapPart[];
  readonly fault: { readonly cause: string; readonly message: string } | null;
}

export type StoredCheck = LogprobCheck & { readonly runId: string };

const RUN_OF_EPISODE = "SELECT run_id FROM attempts WHERE episode_id = ? ORDER BY attempt DESC LIMIT 1";
const LATEST_TRAINING_RUN = `SELECT run_id FROM attempts a
  WHERE (SELECT purpose FROM groups WHERE id = a.group_id) = 'train' ORDER BY rowid DESC LIMIT 1`;

export class LogprobChecks {
  private readonly read: StoredCheck[] = [];
  private lastPlace = 0;

  constructor(private readonly db: StoreDatabase) {}

  /** Under the episode's run, or with none under the latest run for training. False if there is no such run. */
  add(id: string, episodeId: string | null, check: LogprobCheck): boolean {
    const { db } = this;
    const runId =
      episodeId === null ? db.sql(LATEST_TRAINING_RUN).pluck().get() : db.sql(RUN_OF_EPISODE).pluck().get(episodeId);
    if (runId === undefined) return false;
    db.sql("INSERT OR IGNORE INTO logprob_checks VALUES (?, ?, ?)").run(id, runId, JSON.stringify(check));
    return true;
  }

  /** Earliest first. Each call reads only those that are new. */
  all(): readonly StoredCheck[] {
    const query = "SELECT rowid, run_id, result FROM logprob_checks WHERE rowid > ? ORDER BY rowid";
    for (const [place, runId, result] of this.db.sql<[number, string, string]>(query).raw().all(this.lastPlace)) {
      this.read.push({ runId, ...JSON.parse(result) });
      this.lastPlace = place;
    }
    return this.read;
  }
}
