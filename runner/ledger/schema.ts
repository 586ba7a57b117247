import { emptyView, type Migration } from "../../common/database.js";

/** Times are Unix milliseconds. */
const FIRST_RELEASED = `
  CREATE TABLE runs (id TEXT PRIMARY KEY, settings TEXT NOT NULL, created_at INTEGER NOT NULL) STRICT;

  CREATE TABLE attempts (
    episode_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs,
    group_id TEXT NOT NULL,
    task_id TEXT NOT NULL,
    gateway TEXT,       -- null for the gateway that shares this store
    session_id TEXT,
    outcome TEXT,       -- null while it runs
    reward REAL,
    detail TEXT,
    reward_info TEXT,
    row_count INTEGER,
    warnings TEXT,
    stage_ms TEXT,
    started_at INTEGER NOT NULL,
    ended_at INTEGER,
    PRIMARY KEY (episode_id, attempt)
  ) STRICT;

  -- Large values stand apart, so that listing attempts stays quick.
  CREATE TABLE outputs (
    episode_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    agent_result TEXT NOT NULL,
    logs TEXT NOT NULL,
    session TEXT,       -- a copy of the rows, when another gateway holds the session
    PRIMARY KEY (episode_id, attempt)
  ) STRICT;

  CREATE TABLE groups (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    purpose TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'running',
    sequence INTEGER NOT NULL DEFAULT 0,
    reruns INTEGER NOT NULL DEFAULT 0,
    stale_attempts TEXT NOT NULL DEFAULT '[]',
    received_round INTEGER, -- what reruns was when a trainer last got it
    submitted_at INTEGER NOT NULL
  ) STRICT;
  CREATE INDEX groups_by_state ON groups (state, sequence);
  CREATE INDEX groups_by_sequence ON groups (sequence);

  CREATE TABLE group_specs (id TEXT PRIMARY KEY, spec TEXT NOT NULL) STRICT;

  CREATE TABLE submissions (
    episode_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    task_digest TEXT NOT NULL, -- of what the agent was given
    outcome TEXT NOT NULL,     -- the agent's own
    changes BLOB,              -- JSON, gzipped
    PRIMARY KEY (episode_id, attempt)
  ) STRICT;

  CREATE TABLE replaced_grades (
    episode_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    reward_info TEXT,
    log TEXT,
    replaced_at INTEGER NOT NULL
  ) STRICT;
  CREATE INDEX replaced_grades_by_attempt ON replaced_grades (episode_id, attempt);

  CREATE TABLE graders (
    episode_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    digest TEXT NOT NULL, -- of the task's grader that gave the present reward
    PRIMARY KEY (episode_id, attempt)
  ) STRICT, WITHOUT ROWID;

  -- Sessions whose episodes were pruned, until they are gone from their gateway's store too.
  CREATE TABLE pruned_sessions (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;`;

const ATTEMPTS_WITH_GRADERS = `CREATE TEMP VIEW attempts AS SELECT rowid AS rowid, *,
  (SELECT digest FROM graders g WHERE g.episode_id = a.episode_id AND g.attempt = a.attempt) AS grader_digest
  FROM main.attempts a`;

const NO_LOGPROB_CHECKS = "CREATE TEMP VIEW logprob_checks AS SELECT 0 AS rowid, '' AS run_id, '' AS result WHERE 0";

/** Adds `step` to the count of the groups that are like this row. */
const countAs = (row: "new" | "old", step: number): string => `INSERT INTO group_counts
  VALUES (${row}.purpose, ${row}.state, ${row}.received_round IS NOT ${row}.reruns AND ${row}.digest != 'outside', ${step})
  ON CONFLICT DO UPDATE SET count = count + excluded.count;`;

export const MIGRATIONS: readonly Migration[] = [
  { format: 5, sql: FIRST_RELEASED },
  {
    format: 6,
    sql: "CREATE TABLE receipts (id TEXT PRIMARY KEY, stale TEXT NOT NULL) STRICT, WITHOUT ROWID",
  },
  {
    format: 7,
    sql: `
      -- Of the task's grader that gave the present reward.
      ALTER TABLE attempts ADD COLUMN grader_digest TEXT;
      UPDATE attempts AS a SET grader_digest = digest FROM graders g WHERE g.episode_id = a.episode_id AND g.attempt = a.attempt;
      DROP TABLE graders;

      -- The places of the episodes that were too old when a trainer first got the group, as JSON.
      ALTER TABLE groups ADD COLUMN receipt TEXT;
      UPDATE groups SET receipt = stale FROM receipts WHERE receipts.id = groups.id;
      DROP TABLE receipts`,
    views: ATTEMPTS_WITH_GRADERS,
  },
  {
    format: 8,
    sql: `CREATE TABLE logprob_checks (
      id TEXT PRIMARY KEY,
      run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
      result TEXT NOT NULL -- JSON
    ) STRICT`,
    views: NO_LOGPROB_CHECKS,
  },
  {
    format: 9,
    sql: `
      -- Parts of the routes and image files in the copies of rows.
      CREATE TABLE blobs (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL) STRICT;

      CREATE TABLE output_blobs (
        episode_id TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (episode_id, attempt, digest)
      ) STRICT, WITHOUT ROWID`,
  },
  {
    format: 10,
    sql: `CREATE TABLE attempt_origins (
      episode_id TEXT NOT NULL,
      attempt INTEGER NOT NULL,
      forked_from TEXT, -- JSON
      provenance TEXT,  -- JSON
      PRIMARY KEY (episode_id, attempt)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE outside_attempts (
      id TEXT PRIMARY KEY,
      digest TEXT NOT NULL,
      episode_id TEXT NOT NULL,
      attempt INTEGER NOT NULL,
      group_id TEXT NOT NULL,
      member INTEGER NOT NULL,
      lease_s REAL NOT NULL
    ) STRICT;
    CREATE INDEX outside_attempts_by_group ON outside_attempts (group_id, member);

    CREATE TABLE draws (
      id TEXT PRIMARY KEY,
      digest TEXT NOT NULL,
      state TEXT NOT NULL DEFAULT 'drawing',
      spec TEXT, -- JSON, until it ends
      error TEXT
    ) STRICT;

    CREATE TABLE drawn_groups (
      id TEXT PRIMARY KEY,
      draw_id TEXT NOT NULL,
      task_id TEXT NOT NULL,
      dropped TEXT -- why it had no signal
    ) STRICT;
    CREATE INDEX drawn_groups_by_draw ON drawn_groups (draw_id);

    CREATE TABLE task_rewards (
      learner TEXT NOT NULL,
      task_id TEXT NOT NULL,
      rewards TEXT NOT NULL, -- JSON
      tried_at INTEGER NOT NULL,
      PRIMARY KEY (learner, task_id)
    ) STRICT, WITHOUT ROWID`,
    views:
      emptyView("attempt_origins", "episode_id, attempt, forked_from, provenance") +
      emptyView("outside_attempts", "id, digest, episode_id, attempt, group_id, member, lease_s") +
      emptyView("drawn_groups", "id, draw_id, task_id, dropped"),
  },
  {
    format: 11,
    sql: `
      -- Whether the server has given it to its scheduler, since it started and since the group last finished.
      ALTER TABLE groups ADD COLUMN is_taken INTEGER NOT NULL DEFAULT 0;
      CREATE INDEX groups_to_run ON groups (is_taken, purpose) WHERE state = 'running' AND digest != 'outside';
      CREATE INDEX groups_to_receive ON groups (purpose, sequence) WHERE state = 'finished';

      ALTER TABLE groups ADD COLUMN draw_id TEXT;
      UPDATE groups SET draw_id = d.draw_id FROM drawn_groups d WHERE d.id = groups.id;
      CREATE INDEX groups_by_draw ON groups (draw_id, state, sequence) WHERE draw_id IS NOT NULL;

      CREATE TABLE group_counts (
        purpose TEXT NOT NULL,
        state TEXT NOT NULL,
        is_unreceived INTEGER NOT NULL, -- and of the server's own agent
        count INTEGER NOT NULL,
        PRIMARY KEY (purpose, state, is_unreceived)
      ) STRICT, WITHOUT ROWID;
      INSERT INTO group_counts
        SELECT purpose, state, received_round IS NOT reruns AND digest != 'outside', count(*) FROM groups GROUP BY 1, 2, 3;
      CREATE TRIGGER group_added AFTER INSERT ON groups BEGIN ${countAs("new", 1)} END;
      CREATE TRIGGER group_deleted AFTER DELETE ON groups BEGIN ${countAs("old", -1)} END;
      CREATE TRIGGER group_changed AFTER UPDATE OF state, received_round, reruns ON groups
        BEGIN ${countAs("old", -1)} ${countAs("new", 1)} END;

      CREATE INDEX open_attempts ON attempts (group_id) WHERE outcome IS NULL`,
  },
  {
    format: 12,
    sql: `
      CREATE TABLE task_metadata (group_id TEXT PRIMARY KEY, metadata TEXT NOT NULL) STRICT;

      -- It outlasts pruning, so that no draw comes to train on these.
      CREATE TABLE evaluated_tasks (task_id TEXT PRIMARY KEY) STRICT;
      INSERT OR IGNORE INTO evaluated_tasks
        SELECT spec ->> '$.task.id' FROM groups JOIN group_specs USING (id) WHERE purpose = 'eval'`,
    views: emptyView("task_metadata", "group_id, metadata"),
  },
];
