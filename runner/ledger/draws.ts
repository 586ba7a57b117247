import type { StoreDatabase } from "../../common/database.js";

/** Why a group teaches nothing. `all_equal` is for a reward between 0 and 1. */
export const DROP_REASONS = ["all_passed", "all_failed", "all_equal", "no_rewards", "stale"] as const;
export type DropReason = (typeof DROP_REASONS)[number];

export const DRAW_STAGES = ["drawing", "complete", "short", "cancelled"] as const;
type DrawStage = (typeof DRAW_STAGES)[number];

export interface DrawHead {
  /** Of the request, to tell a repeat from another draw under the same id. */
  readonly digest: string;
  readonly state: DrawStage;
  readonly error: string | null;
}

export interface DrawnGroup {
  readonly id: string;
  readonly taskId: string;
  readonly dropped: DropReason | null;
}

export interface TaskRewards {
  readonly id: string;
  /** The latest last. */
  readonly rewards: readonly number[];
  /** How many groups had been begun, of all tasks, when its last one was. */
  readonly triedAt: number;
}

/** Trainers' requests for groups with a signal, the groups that each has started, and tasks' recent rewards. */
export class DrawLedger<Spec> {
  constructor(private readonly db: StoreDatabase) {}

  add(id: string, digest: string, spec: Spec): void {
    this.db.sql("INSERT INTO draws (id, digest, spec) VALUES (?, ?, ?)").run(id, digest, JSON.stringify(spec));
  }

  head(id: string): DrawHead | undefined {
    return this.db.sql<DrawHead>("SELECT digest, state, error FROM draws WHERE id = ?").get(id);
  }

  /** The oldest first. */
  drawing(): [id: string, spec: Spec][] {
    const query = "SELECT id, spec FROM draws WHERE state = 'drawing' ORDER BY rowid";
    const rows = this.db.sql<[string, string]>(query).raw().all();
    return rows.map(([id, spec]) => [id, JSON.parse(spec)]);
  }

  end(id: string, state: DrawStage, error: string | null = null): void {
    const update = "UPDATE draws SET state = ?, error = ?, spec = NULL WHERE id = ? AND state = 'drawing'";
    this.db.sql(update).run(state, error, id);
  }

  addMember(drawId: string, groupId: string, taskId: string): void {
    this.db.sql("INSERT INTO drawn_groups (id, draw_id, task_id) VALUES (?, ?, ?)").run(groupId, drawId, taskId);
    this.db.sql("UPDATE groups SET draw_id = ? WHERE id = ?").run(drawId, groupId);
  }

  /** In the order that they started. */
  members(drawId: string): DrawnGroup[] {
    const query = "SELECT id, task_id AS taskId, dropped FROM drawn_groups WHERE draw_id = ? ORDER BY rowid";
    return this.db.sql<DrawnGroup>(query).all(drawId);
  }

  drawOf(groupId: string): string | undefined {
    return this.db.sql<string>("SELECT draw_id FROM drawn_groups WHERE id = ?").pluck().get(groupId);
  }

  /** Until a trainer has had a group, it can be run again, and lose its signal. */
  hasPending(drawId: string): boolean {
    // The last to finish is the last to be received.
    const query = `SELECT 1 FROM groups INDEXED BY groups_by_draw
      WHERE draw_id = ? AND state = ? AND received_round IS NOT reruns ORDER BY sequence DESC LIMIT 1`;
    return ["running", "finished"].some((state) => this.db.sql(query).get(drawId, state) !== undefined);
  }

  /** It is cancelled, so no trainer gets it. */
  drop(groupId: string, reason: DropReason): void {
    this.db.atomically(() => {
      this.db.sql("UPDATE drawn_groups SET dropped = ? WHERE id = ?").run(reason, groupId);
      this.db.sql("UPDATE groups SET state = 'cancelled' WHERE id = ?").run(groupId);
    });
  }

  /** By group. */
  dropped(): Map<string, DropReason> {
    const query = "SELECT id, dropped FROM drawn_groups WHERE dropped IS NOT NULL";
    return new Map(this.db.sql<[string, DropReason]>(query).raw().all());
  }

  /** The groups that were dropped by the draws which gave these. */
  droppedBeside(groupIds: readonly string[]): string[] {
    const query = `SELECT id FROM drawn_groups WHERE dropped IS NOT NULL
      AND draw_id IN (SELECT draw_id FROM drawn_groups WHERE id IN (SELECT value FROM json_each(?)))`;
    return this.db.sql<string>(query).pluck().all(JSON.stringify(groupIds));
  }

  remember(learner: string, { id, rewards, triedAt }: TaskRewards): void {
    const insert = "INSERT OR REPLACE INTO task_rewards VALUES (?, ?, ?, ?)";
    this.db.sql(insert).run(learner, id, JSON.stringify(rewards), triedAt);
  }

  forget(learner: string): void {
    this.db.sql("DELETE FROM task_rewards WHERE learner = ?").run(learner);
  }

  *remembered(learner: string): Generator<TaskRewards> {
    const query = "SELECT task_id, rewards, tried_at FROM task_rewards WHERE learner = ?";
    for (const [id, rewards, triedAt] of this.db.sql<[string, string, number]>(query).raw().iterate(learner))
      yield { id, rewards: JSON.parse(rewards), triedAt };
  }
}
