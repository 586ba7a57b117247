// What a finished group amounts to for a trainer.
import type { GroupRecord } from "../../runner/group-ledger.js";
import type { AttemptRecord } from "../../runner/ledger.js";
import type { SessionResult } from "../shared/api.js";
import { groupAdvantages } from "./advantages.js";
import type { DeliveredEpisode, DeliveredGroup } from "./api.js";
import type { GroupSpec } from "./group-spec.js";
import { selectRows, trainedTokens } from "./select-row.js";

export interface EndedEpisode {
  readonly attempt: AttemptRecord;
  readonly session: SessionResult | null;
  readonly staleness: number | null;
}

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

/** An unknown age could be any age. */
export function isStale({ attempt, session, staleness }: EndedEpisode, limit: number | null): boolean {
  if (limit === null || attempt.reward === null || !session?.trajectories.length) return false;
  return staleness === null || staleness > limit;
}

function deliverEpisode(
  { attempt: record, session, staleness }: EndedEpisode,
  advantage: number | null,
  spec: GroupSpec,
): DeliveredEpisode {
  const { episodeId, groupId, attempt, reward } = record;
  const { trajectories: all = [], conversations, excluded = [] } = session ?? {};
  const kept = selectRows(advantage === null ? [] : all, spec.rows);
  const rows = [...kept.values()].map((row) => ({ ...row, group_id: groupId, episode_id: episodeId, attempt }));
  const dropped = trainedTokens(all) - trainedTokens(rows);
  const reason = reward === null ? "no_reward" : advantage === null ? "stale" : "unselected";
  return {
    episode_id: episodeId,
    attempt,
    session_id: record.sessionId,
    outcome: record.outcome ?? "runner_lost",
    detail: record.detail,
    reward,
    reward_info: record.rewardInfo,
    advantage,
    staleness,
    trajectories: rows,
    conversations: session?.has_tokens ? conversations?.filter((_, at) => kept.has(at)) : conversations,
    excluded: dropped > 0 ? [...excluded, { reason, tokens: dropped }] : excluded,
    warnings: record.warnings ?? [],
    sampled_tokens: trainedTokens(all) + sum(excluded.map(({ tokens }) => tokens)),
    delivered_tokens: trainedTokens(rows),
  };
}

export function deliverGroup(group: GroupRecord<GroupSpec>, ended: readonly EndedEpisode[]): DeliveredGroup {
  const { id, spec, purpose, reruns } = group;
  const { baseline, advantages } = groupAdvantages(
    ended.map((episode) => (isStale(episode, spec.maxStaleness) ? null : episode.attempt.reward)),
  );
  const episodes = ended.map((episode, at) => deliverEpisode(episode, advantages[at] ?? null, spec));
  return {
    id,
    run_id: ended[0]?.attempt.runId ?? "",
    task_id: spec.task.id,
    purpose,
    metadata: spec.metadata,
    baseline,
    reruns,
    episodes,
    sampled_tokens: sum(episodes.map((episode) => episode.sampled_tokens)),
    delivered_tokens: sum(episodes.map((episode) => episode.delivered_tokens)),
  };
}
