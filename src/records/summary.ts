// An episode in a few numbers, for `report` and the viewer. This file loads nothing of Node's, so a page can use it.
import type { Version } from "../../common/api.js";
import type { AttemptHead, Joined, SessionHead } from "./join.js";
import type { Setup } from "./setup.js";

type OfAttempt = "sessionId" | "reward" | "detail" | "startedAt" | "endedAt" | "stageMs" | "rows" | "grader" | "task";

/** One attempt at an episode, or a session that no runner of these stores opened. */
export interface EpisodeSummary extends Pick<AttemptHead, OfAttempt>, Pick<SessionHead, "purpose" | "calls"> {
  /** Unique among the stores, and the same at every reading. */
  readonly key: string;
  /** `Stores.read` gives the rest of it. */
  readonly source: Joined;
  readonly episodeId: string | null;
  readonly attempt: number | null;
  /** For a session with no runner, these two come from its metadata's `task_id` and `group_id`. */
  readonly taskId: string | null;
  readonly groupId: string | null;
  readonly runId: string | null;
  /** A later attempt at the same episode has begun. */
  readonly replaced: boolean;
  readonly isFork: boolean;
  /** Null while it runs. A session with no runner is `finalized`, or has the code of a call that was lost. */
  readonly outcome: string | null;
  /** The weight version that it counts under. One that failed with none recorded gets that of its run's previous attempt. */
  readonly version: Version | null;
  readonly setup: Setup;
}

const GATEWAY_FAULTS = ["engine_failed", "gateway_failed"];

/** It ended through no doing of the policy's or the user's. */
export function isFailure({ outcome, reward, episodeId }: EpisodeSummary): boolean {
  if (outcome === null || outcome === "cancelled") return false;
  return episodeId === null ? GATEWAY_FAULTS.includes(outcome) : reward === null;
}
