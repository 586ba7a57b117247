import type { StoreDatabase } from "../../common/database.js";
import type { Purpose } from "../task/episodes.js";
import { OUTSIDE } from "./outside.js";

export type GroupStage = "running" | "finished" | "acknowledged" | "cancelled";

/** One of the times that a group has finished. */
export interface Finish {
  readonly id: string;
  /** Rises with each finish. */
  readonly sequence: number;
}

export interface GroupHead extends Finish {
  readonly state: GroupStage;
  /** Of the submission, to tell a repeat from another group under the same id. */
  readonly digest: string;
  /** A trainer has been given it, in this form or before a rerun. */
  readonly wasReceived: boolean;
  readonly submittedAt: number;
}

export interface GroupRecord<Spec> extends Finish {
  readonly purpose: Purpose;
  readonly spec: Spec;
  /** Its place among all submissions. */
  readonly place: number;
  readonly reruns: number;
  /** For each episode, the last attempt that a rerun has replaced. */
  readonly staleAttempts: readonly number[];
  /** A trainer has been given it in its present form. */
  readonly isReceived: boolean;
  /** The places of the episodes that were stale then. A ledger of format 5 has not noted them. */
  readonly receipt: readonly number[] | null;
}

export type Waiting = Pick<GroupRecord<unknown>, "id" | "purpose" | "place">;

export interface FinishedQuery {
  readonly ids?: readonly string[] | undefined;
  readonly draw?: string | undefined;
  readonly purpose: Purpose;
  readonly after: number;
  readonly limit: number;
  /** Only those whose agents ran elsewhere. */
  readonly outsideOnly?: boolean;
}

const HEADS = `SELECT id, sequence, state, digest, received_round IS NOT NULL AS wasReceived,
  submitted_at AS submittedAt FROM groups`;
// A `+` or an `INDEXED BY` keeps SQLite from going through every group in some state.
const TO_RUN = `groups INDEXED BY groups_to_run WHERE state = 'running' AND digest != '${OUTSIDE}'`;
const AMONG = "id IN (SELECT value FROM json_each(?))";
const NOTE_EVALUATED =
  "INSERT OR IGNORE INTO evaluated_tasks SELECT spec ->> '$.task.id' FROM group_specs WHERE id = ?";
const toHead = (row: GroupHead): GroupHead => ({ ...row, wasReceived: Boolean(row.wasReceived) });

/** The groups that trainers have submitted, and how far each has come. */
export class GroupLedger<Spec> {
  constructor(private readonly db: StoreDatabase) {}

  add(id: string, digest: string, purpose: Purpose, spec: Spec): void {
    const insert = "INSERT INTO groups (id, digest, purpose, submitted_at) VALUES (?, ?, ?, ?)";
    this.db.atomically(() => {
      this.db.sql(insert).run(id, digest, purpose, Date.now());
      this.db.sql("INSERT INTO group_specs VALUES (?, ?)").run(id, JSON.stringify(spec));
      if (purpose === "eval") this.db.sql(NOTE_EVALUATED).run(id);
    });
  }

  head(id: string): GroupHead | undefined {
    const row = this.db.sql<GroupHead>(`${HEADS} WHERE id = ?`).get(id);
    return row && toHead(row);
  }

  /** Those that have not been pruned. */
  stored(): GroupHead[] {
    return this.db.sql<GroupHead>(`${HEADS} JOIN group_specs USING (id)`).all().map(toHead);
  }

  record(id: string): GroupRecord<Spec> {
    const query = `SELECT id, purpose, spec, groups.rowid AS place, sequence, reruns, stale_attempts AS staleAttempts,
        received_round IS reruns AS isReceived, coalesce(receipt, 'null') AS receipt
      FROM groups JOIN group_specs USING (id) WHERE id = ?`;
    const row = this.db.sql(query).get(id) as GroupRecord<string> & { staleAttempts: string; receipt: string };
    const [spec, staleAttempts, receipt] = [row.spec, row.staleAttempts, row.receipt].map((text) => JSON.parse(text));
    return { ...row, spec, staleAttempts, receipt, isReceived: Boolean(row.isReceived) };
  }

  /** Undefined for a group that no trainer submitted, or that was pruned. */
  spec(id: string): Spec | undefined {
    const spec = this.db.sql<string>("SELECT spec FROM group_specs WHERE id = ?").pluck().get(id);
    return spec && JSON.parse(spec);
  }

  /** In the order of the ids. An unknown one has no state. */
  states(ids: readonly string[]): { id: string; state: GroupStage | null }[] {
    const query = "SELECT value AS id, state FROM json_each(?) LEFT JOIN groups g ON g.id = value ORDER BY key";
    return this.db.sql<{ id: string; state: GroupStage | null }>(query).all(JSON.stringify(ids));
  }

  /** The tasks that have been evaluated, after that place among them, in their order. */
  evaluatedAfter(place: number): { place: number; taskId: string }[] {
    const query = "SELECT rowid AS place, task_id AS taskId FROM evaluated_tasks WHERE rowid > ? ORDER BY place";
    return this.db.sql<{ place: number; taskId: string }>(query).all(place);
  }

  idsIn(state: GroupStage): string[] {
    return this.db.sql("SELECT id FROM groups WHERE state = ? ORDER BY rowid").pluck().all(state) as string[];
  }

  /** Those whose agents run elsewhere, and that have not finished. */
  runningOutside(): string[] {
    const query = `SELECT id FROM groups WHERE state = 'running' AND digest = '${OUTSIDE}' ORDER BY rowid`;
    return this.db.sql<string>(query).pluck().all();
  }

  /** Of the groups that wait to be taken, the oldest for evaluation, or else the oldest. */
  nextToRun(): Waiting | undefined {
    const query = `SELECT id, purpose, rowid AS place FROM ${TO_RUN} AND is_taken = 0 ORDER BY purpose, rowid LIMIT 1`;
    return this.db.sql<Waiting>(query).get();
  }

  markTaken(id: string): void {
    this.db.sql("UPDATE groups SET is_taken = 1 WHERE id = ?").run(id);
  }

  /** Those that an earlier server took and did not finish wait again. */
  putBackTaken(): void {
    this.db.sql(`UPDATE groups SET is_taken = 0 WHERE rowid IN (SELECT rowid FROM ${TO_RUN} AND is_taken = 1)`).run();
  }

  /** In the order that they finished. */
  finished({ ids, draw, purpose, after, limit, outsideOnly }: FinishedQuery): Finish[] {
    const ofMany = draw
      ? "groups INDEXED BY groups_by_draw WHERE draw_id = ? AND state = 'finished' AND sequence > ?"
      : "groups INDEXED BY groups_to_receive WHERE purpose = ? AND state = 'finished' AND sequence > ?";
    const which = ids ? `groups WHERE ${AMONG} AND +state = 'finished' AND +sequence > ?` : ofMany;
    const query = `SELECT id, sequence FROM ${which} ${outsideOnly ? `AND digest = '${OUTSIDE}'` : ""}
      ORDER BY ${ids ? "+" : ""}sequence LIMIT ?`;
    return this.db.sql<Finish>(query).all(ids ? JSON.stringify(ids) : (draw ?? purpose), after, limit);
  }

  /** Those of our own agents that no trainer has been given yet, in their present form. */
  pending(purpose: Purpose): number {
    const query = `SELECT total(count) FROM group_counts
      WHERE purpose = ? AND state IN ('running', 'finished') AND is_unreceived`;
    return Number(this.db.sql(query).pluck().get(purpose));
  }

  counts(): Record<GroupStage, number> {
    const rows = this.db.sql<[string, number]>("SELECT state, sum(count) FROM group_counts GROUP BY state").raw().all();
    return { running: 0, finished: 0, acknowledged: 0, cancelled: 0, ...Object.fromEntries(rows) };
  }

  /** The sequence follows the clock, so that a client's cursor from another store passes over nothing. */
  finish(id: string): void {
    const next = "max(?, (SELECT max(sequence) + 1 FROM groups))";
    const update = `UPDATE groups SET state = 'finished', sequence = ${next} WHERE id = ? AND state = 'running'`;
    this.db.sql(update).run(Date.now(), id);
  }

  markReceived(id: string, stale: readonly number[]): void {
    this.db.sql("UPDATE groups SET received_round = reruns, receipt = ? WHERE id = ?").run(JSON.stringify(stale), id);
  }

  rerun(id: string, staleAttempts: readonly number[]): void {
    const update = `UPDATE groups SET state = 'running', is_taken = 0, reruns = reruns + 1, stale_attempts = ?
      WHERE id = ?`;
    this.db.sql(update).run(JSON.stringify(staleAttempts), id);
  }

  /** A group that is closed already stays as it is. */
  close(ids: readonly string[], state: "acknowledged" | "cancelled"): void {
    const open = `+state IN ('running', 'finished') AND ${AMONG}`;
    this.db.sql(`UPDATE groups SET state = ? WHERE ${open}`).run(state, JSON.stringify(ids));
  }
}
