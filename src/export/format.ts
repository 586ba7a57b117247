// What an export format is, and what those that hold messages share.
import { InputError } from "../../common/errors.js";
import type { Transcript } from "../../gateway/store/transcripts.js";
import { nameOf, type StoredEpisode } from "../records/episode.js";

export interface FormatOptions {
  readonly logs: boolean;
  readonly per_turn: boolean;
  readonly outcome: readonly string[];
  /** Some task in the stores has `metadata`. */
  readonly hasMetadata?: boolean;
}

export type Chunk = string | Uint8Array;

/** Writes one export. What it holds between episodes must not grow with their number. */
export interface Format {
  readonly binary: boolean;
  /** Why it has nothing to write for this episode, in words that follow "Left out 3", or null. */
  reasonToSkip(episode: StoredEpisode): string | null;
  encode(episode: StoredEpisode): Iterable<Chunk>;
  /** The end of the file. It is not asked for after a failure. */
  end?(): Iterable<Chunk>;
  /** What the user should know of the data that was written. */
  notes?(): string[];
}

export const NO_REPLY = "with no reply from the model";

/** Refuses an episode whose messages are in another store, since leaving it out would pass for a whole export. */
export function transcriptsIn(episode: StoredEpisode): Transcript[] {
  const transcripts = episode.transcripts();
  if (transcripts) return transcripts;
  const { trajectories, conversations = [] } = episode.exported;
  if (trajectories.length + conversations.length === 0) return [];
  throw new InputError(
    `--store: ${nameOf(episode.header)} ran on a separate gateway, whose store holds its messages. ` +
      "Add a --store for that one, use --format jsonl or parquet here, or choose other runs with --run",
  );
}
