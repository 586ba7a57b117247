import type { SessionResult } from "../../common/api.js";

/** What is known of an episode without reading its turns. */
export interface EpisodeHeader extends Pick<SessionResult, "reward" | "reward_info"> {
  readonly episode_id: string | null;
  readonly group_id: string | null;
  readonly task_id: string | null;
  readonly outcome: string | null;
  readonly run_id: string | null;
  readonly purpose: string;
  readonly attempt: number | null;
  readonly session_id: string | null;
}

export interface ExportedEpisode
  extends EpisodeHeader,
    Pick<SessionResult, "trajectories" | "conversations" | "excluded"> {
  /** Null when the episode got no session. */
  readonly has_tokens: boolean | null;
}
