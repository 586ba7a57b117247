// What the formats that hold messages share.

import { InputError } from "../../common/errors.js";
import type { Transcript } from "../../gateway/store/transcripts.js";
import { nameOf, type StoredEpisode } from "../records/store-reader.js";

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
