import { type Access, mayHaveWriter } from "../../common/database.js";
import { DrawLedger } from "../../runner/ledger/draws.js";
import {
  type AttemptKey,
  type AttemptOutputs,
  type AttemptRecord,
  Ledger,
  UNDER_WAY,
} from "../../runner/ledger/ledger.js";
import { LogprobChecks } from "../../runner/ledger/logprob-checks.js";
import { purposeOf, type Run } from "./filter.js";
import type { AttemptHead } from "./join.js";
import { type FeedRow, RowFeed } from "./row-feed.js";

export type { GapPart, StoredCheck } from "../../runner/ledger/logprob-checks.js";

type Row = FeedRow &
  Omit<AttemptHead, "folder" | "stageMs" | "isAbandoned" | "isFork"> & {
    readonly stageMs: string | null;
    readonly isFork: number;
  };

const HEADS = `SELECT a.rowid AS place, a.outcome IS NULL AS changesLeft, episode_id AS episodeId, attempt,
    run_id AS runId, group_id AS groupId, task_id AS taskId, gateway, session_id AS sessionId, a.outcome, reward,
    substr(detail, 1, 200) AS detail, started_at AS startedAt, ended_at AS endedAt, coalesce(row_count, 0) AS rows,
    stage_ms AS stageMs, grader_digest AS grader, task_digest AS task, coalesce(
      (SELECT max(replaced_at) FROM replaced_grades r WHERE r.episode_id = a.episode_id AND r.attempt = a.attempt),
      ended_at, started_at) AS changedAt, EXISTS (SELECT 1 FROM attempt_origins o
      WHERE o.episode_id = a.episode_id AND o.attempt = a.attempt AND forked_from IS NOT NULL) AS isFork
  FROM attempts a LEFT JOIN submissions USING (episode_id, attempt)`;

const EPISODE_IDS = `SELECT group_id, episode_id FROM attempts
  JOIN (SELECT group_id, min(rowid) AS place FROM attempts GROUP BY group_id) USING (group_id)
  WHERE attempt = (SELECT max(attempt) FROM attempts a WHERE a.episode_id = attempts.episode_id)
  ORDER BY place, length(episode_id), episode_id`;

const REGRADED = `SELECT r.rowid, a.rowid FROM replaced_grades r JOIN attempts a USING (episode_id, attempt)
  WHERE r.rowid > ? ORDER BY r.rowid`;

const EARLIER_GRADE = `SELECT reward_info, log FROM replaced_grades
  WHERE rowid > ? AND episode_id = ? AND attempt = ? ORDER BY rowid LIMIT 1`;

/** All that it takes to read the ledger as it once was. Attempts and grades are only added, and an attempt ends once. */
interface Moment {
  readonly lastAttempt: number;
  readonly lastRegrade: number;
  /** By place. */
  readonly running: ReadonlyMap<number, Row>;
}

/** A runner's ledger, with the listings that readers need. */
export class LedgerFile extends Ledger {
  readonly draws = new DrawLedger(this);
  readonly logprobChecks = new LogprobChecks(this);
  private readonly feed = new RowFeed(this, HEADS, (row: Row) => this.toHead(row));
  /** The places of the attempts that were seen under way with no runner alive. */
  private readonly abandoned = new Set<number>();
  private lastRegrade = 0;
  private frozenAt: Moment | undefined;
  private knownRuns = new Map<string, Run>();

  constructor(
    readonly folder: string,
    access: Access,
  ) {
    super(folder, access);
  }

  /** Takes in the attempts that have begun, ended, been abandoned or been graded again, and gives whether there were any. */
  refresh(): boolean {
    const regraded = this.sql<[number, number]>(REGRADED).raw().all(this.lastRegrade);
    const hasNews = this.feed.refresh([...regraded.map(([, place]) => place), ...this.noteAbandoned()]);
    this.lastRegrade = regraded.at(-1)?.[0] ?? this.lastRegrade;
    return hasNews;
  }

  /** As of the last refresh. */
  heads(): AttemptHead[] {
    return [...this.feed.items.values()];
  }

  headsOf(episodeId: string): AttemptHead[] {
    const rows = this.sql<Row>(`${HEADS} WHERE episode_id = ? ORDER BY attempt`).all(episodeId);
    const { lastAttempt = Infinity, running } = this.frozenAt ?? {};
    return rows
      .filter(({ place }) => place <= lastAttempt)
      .map((row) => this.toHead({ ...(running?.get(row.place) ?? row) }));
  }

  /** Earliest first. Its episodes' ids begin with its own and `-`, which `.` follows. */
  headsIn(groupId: string): AttemptHead[] {
    const query = `${HEADS} WHERE episode_id > ? AND episode_id < ? AND group_id = ? ORDER BY +a.rowid`;
    const rows = this.sql<Row>(query).all(`${groupId}-`, `${groupId}.`, groupId);
    return rows.map((row) => this.toHead(row));
  }

  /** With a group's episodes next to each other. */
  episodeIds(): Iterable<[groupId: string, episodeId: string]> {
    return this.listing(EPISODE_IDS);
  }

  /** Gives `episodeIds`. Until `thaw`, their attempts are read as they are now, though no snapshot is held. */
  freeze(): Iterable<[groupId: string, episodeId: string]> {
    const last = (table: string): number => Number(this.sql(`SELECT max(rowid) FROM ${table}`).pluck().get());
    return this.atomically(() => {
      const running = this.sql<Row>(`${HEADS} WHERE a.outcome IS NULL`).all();
      this.frozenAt = {
        lastAttempt: last("attempts"),
        lastRegrade: last("replaced_grades"),
        running: new Map(running.map((row) => [row.place, row])),
      };
      return this.episodeIds();
    });
  }

  thaw(): void {
    this.frozenAt = undefined;
  }

  override attempt(key: AttemptKey): AttemptRecord | undefined {
    // In this order, a new grade that comes between the two is undone as well.
    const [now, earlier] = [super.attempt(key), this.earlierGrade(key)];
    if (!now || !earlier) return now;
    const rewardInfo = JSON.parse(earlier[0]);
    return { ...now, outcome: rewardInfo.outcome, reward: rewardInfo.reward, detail: rewardInfo.detail, rewardInfo };
  }

  override outputs(key: AttemptKey): AttemptOutputs | undefined {
    const [now, earlier] = [super.outputs(key), this.earlierGrade(key)];
    if (!now || !earlier) return now;
    const [{ grading: _, ...logs }, [, grading]] = [now.logs, earlier];
    return { ...now, logs: grading === null ? logs : { ...logs, grading } };
  }

  runs(): Run[] {
    const rows = this.sql<[string, string]>("SELECT id, settings FROM runs ORDER BY rowid").raw().all();
    return rows.map(([id, text]) => {
      const settings = JSON.parse(text);
      return { id, name: settings.name ?? null, purpose: purposeOf(settings), settings };
    });
  }

  runOf({ runId }: AttemptHead): Run | undefined {
    // A run can have begun since the runs were last read.
    if (!this.knownRuns.has(runId)) this.knownRuns = new Map(this.runs().map((run) => [run.id, run]));
    return this.knownRuns.get(runId);
  }

  /** Its episode is gone, and a gateway's store may still hold it. */
  wasPruned(sessionId: string): boolean {
    return this.sql("SELECT 1 FROM pruned_sessions WHERE id = ?").get(sessionId) !== undefined;
  }

  /** Gives the new ones. The lock is tried after they are listed, and before they are read, so no live one is among them. */
  private noteAbandoned(): number[] {
    const open = this.sql<number>(`SELECT rowid FROM attempts WHERE ${UNDER_WAY}`).pluck().all();
    const unknown = open.filter((place) => !this.abandoned.has(place));
    if (unknown.length === 0 || mayHaveWriter(this.path)) return [];
    for (const place of unknown) this.abandoned.add(place);
    return unknown;
  }

  private earlierGrade({ episodeId, attempt }: AttemptKey): [rewardInfo: string, log: string | null] | undefined {
    const since = this.frozenAt?.lastRegrade;
    if (since === undefined) return undefined;
    return this.sql<[string, string | null]>(EARLIER_GRADE).raw().get(since, episodeId, attempt);
  }

  private toHead(row: Row): AttemptHead {
    const isAbandoned = row.outcome === null && this.abandoned.has(row.place);
    const read = { folder: this.folder, stageMs: JSON.parse(row.stageMs ?? "{}"), isFork: row.isFork === 1 };
    return Object.assign(row as Omit<Row, "stageMs" | "isFork">, read, { isAbandoned });
  }
}
