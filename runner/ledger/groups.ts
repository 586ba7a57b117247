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
const toHead = (row: GroupHead): GroupHead => ({ ...row, wasReceived: Boolean(row.wasReceived) });

/** The groups that trainers have submitted, and how far each has come. */
export class GroupLedger<Spec> {
  constructor(private readonly db: StoreDatabase) {}

  add(id: string, digest: string, purpose: Purpose, spec: Spec): void {
    const insert = "INSERT INTO groups (id, digest, purpose, submitted_at) VALUES (?, ?, ?, ?)";
    this.db.atomically(() => {
      this.db.sql(insert).run(id, digest, purpose, Date.now());
      this.db.sql("INSERT INTO group_specs VALUES (?, ?)").run(id, JSON.stringify(spec));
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

  idsIn(state: GroupStage): string[] {
    return this.db.sql("SELECT id FROM groups WHERE state = ? ORDER BY rowid").pluck().all(state) as string[];
  }

  /** In the order that they finished. */
  finished({ ids, draw, purpose, after, limit, outsideOnly }: FinishedQuery): Finish[] {
    const ofMany = draw ? "(SELECT draw_id FROM drawn_groups d WHERE d.id = groups.id) = ?" : "purpose = ?";
    const which = ids ? "id IN (SELECT value FROM json_each(?))" : ofMany;
    const query = `SELECT id, sequence FROM groups WHERE state = 'finished' AND sequence > ? AND ${which}
      ${outsideOnly ? `AND digest = '${OUTSIDE}'` : ""} ORDER BY sequence LIMIT ?`;
    return this.db.sql<Finish>(query).all(after, ids ? JSON.stringify(ids) : (draw ?? purpose), limit);
  }

  /** Those of our own agents that no trainer has been given yet, in their present form. */
  pending(purpose: Purpose): number {
    const query = `SELECT count(*) FROM groups
      WHERE state IN ('running', 'finished') AND purpose = ? AND received_round IS NOT reruns AND digest != '${OUTSIDE}'`;
    return Number(this.db.sql(query).pluck().get(purpose));
  }

  counts(): Record<GroupStage, number> {
    const rows = this.db.sql("SELECT state, count(*) FROM groups GROUP BY state").raw().all() as [string, number][];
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
    const update = "UPDATE groups SET state = 'running', reruns = reruns + 1, stale_attempts = ? WHERE id = ?";
    this.db.sql(update).run(JSON.stringify(staleAttempts), id);
  }

  /** A group that is closed already stays as it is. */
  close(ids: readonly string[], state: "acknowledged" | "cancelled"): void {
    const open = "state IN ('running', 'finished') AND id IN (SELECT value FROM json_each(?))";
    this.db.sql(`UPDATE groups SET state = ? WHERE ${open}`).run(state, JSON.stringify(ids));
  }
}
