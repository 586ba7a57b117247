import type { StoreDatabase } from "../../common/database.js";

/** Stands for the agent in such a run, and for the digest of such a group. */
export const OUTSIDE = "outside";

/** An attempt whose agent runs in a harness of the user's. The rest of it is an attempt like any other. */
export interface OutsideAttempt {
  /** The harness's name for it. */
  readonly id: string;
  /** Of the request, to tell a repeat from another session under the same id. */
  readonly digest: string;
  readonly episodeId: string;
  readonly attempt: number;
  readonly groupId: string;
  /** Its episode's place in the group. */
  readonly member: number;
  readonly leaseS: number;
}

const SELECT = `SELECT id, digest, episode_id AS episodeId, attempt, o.group_id AS groupId, member, lease_s AS leaseS
  FROM outside_attempts o`;

export class OutsideLedger {
  constructor(private readonly db: StoreDatabase) {}

  add(attempt: OutsideAttempt): void {
    const values = "@id, @digest, @episodeId, @attempt, @groupId, @member, @leaseS";
    this.db.sql(`INSERT INTO outside_attempts VALUES (${values})`).run(attempt);
  }

  get(id: string): OutsideAttempt | undefined {
    return this.db.sql<OutsideAttempt>(`${SELECT} WHERE id = ?`).get(id);
  }

  /** Those that have not ended. */
  open(): OutsideAttempt[] {
    const query = `${SELECT} JOIN attempts USING (episode_id, attempt) WHERE outcome IS NULL`;
    return this.db.sql<OutsideAttempt>(query).all();
  }

  /** Those of these groups that have not ended. */
  openIn(groupIds: readonly string[]): OutsideAttempt[] {
    const query = `${SELECT} JOIN attempts USING (episode_id, attempt)
      WHERE o.group_id IN (SELECT value FROM json_each(?)) AND +outcome IS NULL`;
    return this.db.sql<OutsideAttempt>(query).all(JSON.stringify(groupIds));
  }

  hasGroup(groupId: string): boolean {
    return this.db.sql("SELECT 1 FROM outside_attempts WHERE group_id = ?").get(groupId) !== undefined;
  }

  /** The places in the group that are taken, the lowest first. */
  members(groupId: string): number[] {
    const query = "SELECT DISTINCT member FROM outside_attempts WHERE group_id = ? ORDER BY member";
    return this.db.sql<number>(query).pluck().all(groupId);
  }
}
