import type { StoredEpisode } from "../records/store-reader.js";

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
