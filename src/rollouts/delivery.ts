// What a finished group amounts to for a trainer.

import type { SessionResult } from "../../common/api.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import { groupAdvantages } from "./advantages.js";
import type { DeliveredEpisode, DeliveredGroup } from "./api.js";
import type { GroupSpec } from "./group-spec.js";
import { jsonOf, MAX_GROUP_MIB, type Pieces, withFields, withList } from "./reply-json.js";
import { selectRows, trainedTokens } from "./select-row.js";

export interface EndedEpisode {
  readonly attempt: AttemptRecord;
  readonly session: SessionResult | null;
  readonly staleness: number | null;
  /** Why it cannot be read back from the store. */
  readonly problem?: string;
}

export interface PackedGroup {
  readonly json: Pieces;
  /** The places of the episodes that are too old to be trained. */
  readonly stale: readonly number[];
  readonly error: string | null;
}

/** The advantage is added once all of the group has been read. */
type Described = Omit<DeliveredEpisode, "advantage">;

const SHORT_DETAIL = 1000;
const TOO_LARGE = `it is past ${MAX_GROUP_MIB} MiB as JSON; ask for fewer episodes, or for one row of each`;

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

/** An unknown age could be any age. */
function isStale({ attempt, session, staleness }: EndedEpisode, limit: number | null): boolean {
  if (limit === null || attempt.reward === null || !session?.trajectories.length) return false;
  return staleness === null || staleness > limit;
}

/** `untrained` is the reason to give none of its rows. */
function describe(
  { attempt: record, session, staleness }: EndedEpisode,
  spec: GroupSpec,
  untrained?: string,
): Described {
  const { episodeId, groupId, attempt, reward } = record;
  const { trajectories: all = [], conversations, excluded = [] } = session ?? {};
  const leftOut = reward === null ? "no_reward" : untrained;
  const kept = selectRows(leftOut ? [] : all, spec.rows);
  const rows = [...kept.values()].map((row) => ({ ...row, group_id: groupId, episode_id: episodeId, attempt }));
  const dropped = trainedTokens(all) - trainedTokens(rows);
  return {
    episode_id: episodeId,
    attempt,
    session_id: record.sessionId,
    outcome: record.outcome ?? "runner_lost",
    detail: record.detail,
    reward,
    reward_info: record.rewardInfo,
    staleness,
    trajectories: rows,
    conversations: session?.has_tokens ? conversations?.filter((_, at) => kept.has(at)) : conversations,
    excluded: dropped > 0 ? [...excluded, { reason: leftOut ?? "unselected", tokens: dropped }] : excluded,
    warnings: record.warnings ?? [],
    sampled_tokens: trainedTokens(all) + sum(excluded.map(({ tokens }) => tokens)),
    delivered_tokens: trainedTokens(rows),
  };
}

/** Without anything that can be large. */
function outline(episode: EndedEpisode, spec: GroupSpec): DeliveredEpisode {
  const { conversations: _, detail, ...rest } = describe(episode, spec, "undelivered");
  // A slice would keep the whole text alive.
  const short = detail && Buffer.from(detail.slice(0, SHORT_DETAIL)).toString();
  return { ...rest, detail: short, advantage: null, reward_info: null, warnings: [] };
}

/**
 * Holds one episode's rows at a time. A group that cannot be given whole comes with its `error` and no rows, since a
 * part of it would have another baseline. `refusal` is a reason that is known beforehand.
 */
export function packGroup(
  { id, spec, purpose, reruns, receipt }: GroupRecord<GroupSpec>,
  ended: Iterable<EndedEpisode>,
  refusal: string | null,
): PackedGroup {
  const outlines: DeliveredEpisode[] = [];
  const whole: Buffer[] = [];
  const stale: number[] = [];
  let [error, runId, delivered] = [refusal, "", 0];
  let room = MAX_GROUP_MIB * 2 ** 20 - Buffer.byteLength(JSON.stringify(spec.metadata));
  for (const episode of ended) {
    const at = outlines.push(outline(episode, spec)) - 1;
    const isOld = receipt ? receipt.includes(at) : isStale(episode, spec.maxStaleness);
    if (isOld) stale.push(at);
    runId ||= episode.attempt.runId;
    error ??= episode.problem ?? null;
    if (error !== null) continue;
    const described = describe(episode, spec, isOld ? "stale" : undefined);
    const json = jsonOf(described);
    room -= json?.length ?? Number.POSITIVE_INFINITY;
    if (json && room >= 0) whole.push(json);
    else error = TOO_LARGE;
    delivered += described.delivered_tokens;
  }

  const { baseline, advantages } = groupAdvantages(
    outlines.map(({ reward }, at) => (error !== null || stale.includes(at) ? null : reward)),
  );
  const head: Omit<DeliveredGroup, "episodes"> = {
    id,
    run_id: runId,
    task_id: spec.task.id,
    purpose,
    metadata: spec.metadata,
    baseline,
    reruns,
    error,
    sampled_tokens: sum(outlines.map((episode) => episode.sampled_tokens)),
    delivered_tokens: error === null ? delivered : 0,
  };
  const episodes =
    error === null
      ? whole.map((json, at) => withFields({ advantage: advantages[at] }, json))
      : outlines.map((each) => [Buffer.from(JSON.stringify(each))]);
  return { json: withList(head, "episodes", episodes), stale, error };
}
