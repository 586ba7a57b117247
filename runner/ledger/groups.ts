import type Database from "better-sqlite3";
import type { Purpose } from "../task/episodes.js";

export type GroupStage = "running" | "finished" | "acknowledged" | "cancelled";

export interface GroupHead {
  readonly id: string;
  readonly state: GroupStage;
  /** Of the submission, to tell a repeat from another group under the same id. */
  readonly digest: string;
  /** A trainer has been given it, in this form or before a rerun. */
  readonly wasReceived: boolean;
}

export interface GroupRecord<Spec> {
  readonly id: string;
  readonly purpose: Purpose;
  readonly spec: Spec;
  /** Its place among all submissions. */
  readonly place: number;
  /** Rises with each finish. */
  readonly sequence: number;
  readonly reruns: number;
  /** For each episode, the last attempt that a rerun has replaced. */
  readonly staleAttempts: readonly number[];
  /** A trainer has been given it in its present form. */
  readonly isReceived: boolean;
  /** The places of the episodes that were stale then. A ledger of format 5 has not noted them. */
  readonly receipt: readonly number[] | null;
}

export interface FinishedQuery {
  readonly ids?: readonly string[] | undefined;
  readonly purpose: Purpose;
  readonly after: number;
  readonly limit: number;
}

/** The groups that trainers have submitted, and how far each has come. */
export class GroupLedger<Spec> {
  constructor(private readonly db: Database.Database) {}

  add(id: string, digest: string, purpose: Purpose, spec: Spec): void {
    this.db.transaction(() => {
      this.write(
        "INSERT INTO groups (id, digest, purpose, submitted_at) VALUES (?, ?, ?, ?)",
        id,
        digest,
        purpose,
        Date.now(),
      );
      this.write("INSERT INTO group_specs VALUES (?, ?)", id, JSON.stringify(spec));
    })();
  }

  head(id: string): GroupHead | undefined {
    const query = "SELECT id, state, digest, received_round IS NOT NULL AS wasReceived FROM groups WHERE id = ?";
    const row = this.db.prepare(query).get(id) as GroupHead | undefined;
    return row && { ...row, wasReceived: Boolean(row.wasReceived) };
  }

  record(id: string): GroupRecord<Spec> {
    const query = `SELECT id, purpose, spec, groups.rowid AS place, sequence, reruns, stale_attempts AS staleAttempts,
        received_round IS reruns AS isReceived, coalesce(stale, 'null') AS receipt
      FROM groups JOIN group_specs USING (id) LEFT JOIN receipts USING (id) WHERE id = ?`;
    const row = this.db.prepare(query).get(id) as GroupRecord<string> & { staleAttempts: string; receipt: string };
    const [spec, staleAttempts, receipt] = [row.spec, row.staleAttempts, row.receipt].map((text) => JSON.parse(text));
    return { ...row, spec, staleAttempts, receipt, isReceived: Boolean(row.isReceived) };
  }

  idsIn(state: GroupStage): string[] {
    return this.db.prepare("SELECT id FROM groups WHERE state = ? ORDER BY rowid").pluck().all(state) as string[];
  }

  /** In the order that they finished. */
  finished({ ids, purpose, after, limit }: FinishedQuery): string[] {
    const which = ids ? "id IN (SELECT value FROM json_each(?))" : "purpose = ?";
    const query = `SELECT id FROM groups WHERE state = 'finished' AND sequence > ? AND ${which} ORDER BY sequence LIMIT ?`;
    return this.db
      .prepare(query)
      .pluck()
      .all(after, ids ? JSON.stringify(ids) : purpose, limit) as string[];
  }

  /** Those that no trainer has been given yet, in their present form. */
  pending(purpose: Purpose): number {
    const query = `SELECT count(*) FROM groups
      WHERE state IN ('running', 'finished') AND purpose = ? AND received_round IS NOT reruns`;
    return Number(this.db.prepare(query).pluck().get(purpose));
  }

  counts(): Record<GroupStage, number> {
    const rows = this.db.prepare("SELECT state, count(*) FROM groups GROUP BY state").raw().all() as [string, number][];
    return { running: 0, finished: 0, acknowledged: 0, cancelled: 0, ...Object.fromEntries(rows) };
  }

  /** The sequence follows the clock, so that a client's cursor from another store passes over nothing. */
  finish(id: string): void {
    const next = "max(?, (SELECT max(sequence) + 1 FROM groups))";
    this.write(
      `UPDATE groups SET state = 'finished', sequence = ${next} WHERE id = ? AND state = 'running'`,
      Date.now(),
      id,
    );
  }

  markReceived(id: string, stale: readonly number[]): void {
    this.db.transaction(() => {
      this.write("UPDATE groups SET received_round = reruns WHERE id = ?", id);
      this.write("INSERT INTO receipts VALUES (?, ?)", id, JSON.stringify(stale));
    })();
  }

  rerun(id: string, staleAttempts: readonly number[]): void {
    const update = "UPDATE groups SET state = 'running', reruns = reruns + 1, stale_attempts = ? WHERE id = ?";
    this.write(update, JSON.stringify(staleAttempts), id);
  }

  /** A group that is closed already stays as it is. */
  close(ids: readonly string[], state: "acknowledged" | "cancelled"): void {
    const open = "state IN ('running', 'finished') AND id IN (SELECT value FROM json_each(?))";
    this.write(`UPDATE groups SET state = ? WHERE ${open}`, state, JSON.stringify(ids));
  }

  private write(sql: string, ...values: unknown[]): void {
    this.db.prepare(sql).run(...values);
  }
}
