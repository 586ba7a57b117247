import { emptyView, type Migration } from "../../common/database.js";

/** Times are Unix milliseconds. */
const FIRST_RELEASED = `
  CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    reward_secret TEXT NOT NULL,
    idempotency_key TEXT UNIQUE,
    settings TEXT NOT NULL,
    reward_info TEXT,
    created_at INTEGER NOT NULL,
    finalized_at INTEGER
  ) STRICT;

  CREATE TABLE turns (
    session_id TEXT NOT NULL REFERENCES sessions,
    turn INTEGER NOT NULL,
    parent INTEGER,
    keys TEXT NOT NULL,
    branch TEXT,
    label TEXT,
    trainable INTEGER NOT NULL,
    offered_tools INTEGER NOT NULL,
    context_ids BLOB NOT NULL, -- little-endian uint32: only the ids that this turn added
    sampled_ids BLOB NOT NULL, -- little-endian uint32
    logprobs BLOB NOT NULL,    -- little-endian float64
    overrun INTEGER NOT NULL,  -- tokens that arrived after the reply had been ended
    prompt_length INTEGER NOT NULL,
    reply_length INTEGER NOT NULL,
    call TEXT NOT NULL,
    reply TEXT NOT NULL,
    prompt_digest TEXT NOT NULL,
    sample_digest TEXT NOT NULL,
    delivery INTEGER,
    started_at INTEGER NOT NULL,
    ended_at INTEGER NOT NULL,
    PRIMARY KEY (session_id, turn)
  ) STRICT;

  CREATE TABLE failures (
    session_id TEXT NOT NULL REFERENCES sessions,
    code TEXT NOT NULL,
    message TEXT NOT NULL,
    history TEXT NOT NULL,
    parent INTEGER,
    sampled_tokens INTEGER NOT NULL,
    next_turn INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at INTEGER NOT NULL
  ) STRICT;
  CREATE INDEX failures_by_session ON failures (session_id);

  CREATE TABLE warnings (
    session_id TEXT NOT NULL REFERENCES sessions,
    code TEXT NOT NULL,
    detail TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (session_id, code, detail)
  ) STRICT, WITHOUT ROWID;

  CREATE TABLE weights (only_row INTEGER PRIMARY KEY CHECK (only_row = 1), state TEXT NOT NULL) STRICT;

  -- A turn that is not here was sampled before any resume, by unknown weights.
  -- It is no column of turns, since to fill one in would write every stored token again.
  CREATE TABLE turn_versions (
    session_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    versions TEXT NOT NULL,
    PRIMARY KEY (session_id, turn)
  ) STRICT, WITHOUT ROWID;

  -- Written at finalize, so that figures need not read the turns.
  CREATE TABLE summaries (session_id TEXT PRIMARY KEY, summary TEXT NOT NULL) STRICT, WITHOUT ROWID;`;

const ROUTES_AND_IMAGES = `
  -- A turn has the positions from its parent's last id up to its own last id, which is excluded.
  CREATE TABLE turn_routes (
    session_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    positions INTEGER NOT NULL,
    layers INTEGER NOT NULL,
    top_k INTEGER NOT NULL,
    digest TEXT NOT NULL,
    experts BLOB NOT NULL, -- uint8, or little-endian uint16
    PRIMARY KEY (session_id, turn)
  ) STRICT;

  CREATE TABLE turn_images (
    session_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    images TEXT NOT NULL,
    PRIMARY KEY (session_id, turn)
  ) STRICT, WITHOUT ROWID;

  CREATE TABLE images (
    digest TEXT PRIMARY KEY,
    media_type TEXT NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    bytes BLOB NOT NULL
  ) STRICT;

  CREATE TABLE session_images (
    session_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (session_id, digest)
  ) STRICT, WITHOUT ROWID`;

const REPLAYS = `
  CREATE TABLE replays (session_id TEXT PRIMARY KEY, divergence TEXT) STRICT, WITHOUT ROWID;

  -- The recorded turns that a replay has not reached yet.
  CREATE TABLE recorded_turns (
    session_id TEXT NOT NULL,
    reply_id TEXT NOT NULL,
    head TEXT NOT NULL, -- JSON
    context_ids BLOB NOT NULL,
    sampled_ids BLOB NOT NULL,
    logprobs BLOB NOT NULL,
    experts BLOB,
    PRIMARY KEY (session_id, reply_id)
  ) STRICT;

  CREATE TABLE turn_origins (
    session_id TEXT NOT NULL,
    turn INTEGER NOT NULL,
    origin TEXT NOT NULL,
    stale_names TEXT NOT NULL, -- JSON
    PRIMARY KEY (session_id, turn)
  ) STRICT, WITHOUT ROWID`;

export const MIGRATIONS: readonly Migration[] = [
  { format: 3, sql: FIRST_RELEASED },
  {
    format: 4,
    sql: ROUTES_AND_IMAGES,
    views: [
      emptyView("turn_routes", "session_id, turn, positions, layers, top_k, digest, experts"),
      emptyView("turn_images", "session_id, turn, images"),
      emptyView("images", "digest, media_type, width, height, bytes"),
      emptyView("session_images", "session_id, digest"),
    ].join(""),
  },
  {
    format: 5,
    sql: REPLAYS,
    views: [
      emptyView("replays", "session_id, divergence"),
      emptyView("recorded_turns", "session_id, reply_id, head, context_ids, sampled_ids, logprobs, experts"),
      emptyView("turn_origins", "session_id, turn, origin, stale_names"),
    ].join(""),
  },
];
