// What a finished group amounts to for a trainer.

import type { ImageFile, SessionResult } from "../../common/api.js";
import type { WithJson } from "../../common/thread.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import type { DeliveredEpisode, DeliveredGroup } from "./api.js";
import type { GroupSpec } from "./group-spec.js";
import { selectRows, trainedTokens } from "./select-row.js";

export interface PackRequest {
  readonly group: GroupRecord<GroupSpec>;
  /** For each episode, the weight updates so far at its gateway, where that is known. */
  readonly updates: readonly (number | undefined)[];
  /** A reason not to give its rows that is known beforehand. */
  readonly refusal: string | null;
}

export interface EndedEpisode {
  /** Only the id, if the ledger lacks it. */
  readonly attempt: Pick<AttemptRecord, "episodeId"> & Partial<AttemptRecord>;
  readonly session: SessionResult | null;
  readonly staleness: number | null;
  /** Why it cannot be read back from the store. */
  readonly problem?: string;
}

export interface PackedGroup extends WithJson {
  /** The places of the episodes that are too old to be trained. */
  readonly stale: readonly number[];
  readonly error: string | null;
}

/** The advantage is added once all of the group has been read. */
type Described = Omit<DeliveredEpisode, "advantage">;

/** JSON is put together from pieces, since a string holds only 512 MiB. */
export type Pieces = readonly Uint8Array[];

/** With its envelope, a reply still fits into one string of a JavaScript client's. */
export const MAX_GROUP_MIB = 500;
const SHORT_DETAIL = 1000;
const TOO_LARGE = `it is past ${MAX_GROUP_MIB} MiB as JSON; ask for fewer episodes, or for one row of each`;

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

export const sizeOf = (pieces: Pieces): number => sum(pieces.map(({ length }) => length));

/** Undefined if no string can hold it. */
function jsonOf(value: object): Buffer | undefined {
  try {
    return Buffer.from(JSON.stringify(value));
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

/** The start of an object with these fields, of which there must be one, and more to follow. */
const opening = (fields: object): Buffer => Buffer.from(`${JSON.stringify(fields).slice(0, -1)},`);

/** An object of these fields, and one more that lists the items. */
export const withList = (fields: object, key: string, items: readonly Pieces[]): Pieces => [
  opening(fields),
  Buffer.from(`"${key}":[`),
  ...items.flatMap((item, at) => (at === 0 ? item : [Buffer.from(","), ...item])),
  Buffer.from("]}"),
];

/** `Buffer.concat` can give a part of a shared buffer. */
function concat(pieces: Pieces): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(sizeOf(pieces));
  let at = 0;
  for (const piece of pieces) {
    whole.set(piece, at);
    at += piece.length;
  }
  return whole;
}

/** Takes one reward for each episode, however many rows it has. A null has no vote, and gets no advantage. */
export function groupAdvantages(rewards: readonly (number | null)[]): {
  baseline: number | null;
  advantages: readonly (number | null)[];
} {
  const votes = rewards.filter((reward) => reward !== null);
  const [first] = votes;
  if (first === undefined) return { baseline: null, advantages: rewards };
  // Equal rewards must give exactly 0, or a trainer that divides by the spread would train on rounding.
  const baseline = votes.every((vote) => vote === first) ? first : votes.reduce((a, b) => a + b) / votes.length;
  return { baseline, advantages: rewards.map((reward) => (reward === null ? null : reward - baseline)) };
}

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
  const { episodeId, groupId = "", attempt = 0, reward = null } = record;
  const { trajectories: all = [], conversations, excluded = [] } = session ?? {};
  const leftOut = reward === null ? "no_reward" : untrained;
  const kept = selectRows(leftOut ? [] : all, spec.rows, episodeId);
  const rows = [...kept.values()].map((row) => ({ ...row, group_id: groupId, episode_id: episodeId, attempt }));
  const dropped = trainedTokens(all) - trainedTokens(rows);
  return {
    episode_id: episodeId,
    attempt,
    session_id: record.sessionId ?? null,
    outcome: record.outcome ?? "runner_lost",
    detail: record.detail ?? null,
    reward,
    reward_info: record.rewardInfo ?? null,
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
 * part of it would have another baseline.
 */
export function packGroup({ group, refusal }: PackRequest, ended: Iterable<EndedEpisode>): PackedGroup {
  const { id, spec, purpose, reruns, receipt } = group;
  const outlines: DeliveredEpisode[] = [];
  const whole: Buffer[] = [];
  const stale: number[] = [];
  const images: Record<string, ImageFile> = {};
  let [error, runId, delivered] = [refusal, "", 0];
  let room = MAX_GROUP_MIB * 2 ** 20 - Buffer.byteLength(JSON.stringify(spec.metadata));
  for (const episode of ended) {
    const at = outlines.push(outline(episode, spec)) - 1;
    const isOld = receipt ? receipt.includes(at) : isStale(episode, spec.maxStaleness);
    if (isOld) stale.push(at);
    runId ||= episode.attempt.runId ?? "";
    error ??= episode.problem ?? null;
    if (error !== null) continue;
    const described = describe(episode, spec, isOld ? "stale" : undefined);
    for (const { digest } of described.trajectories.flatMap((row) => row.images ?? [])) {
      const file = episode.session?.images?.[digest];
      if (file && !images[digest]) room -= (file.data.length * 4) / 3;
      if (file) images[digest] = file;
    }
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
    ...(error === null && Object.keys(images).length > 0 && { images }),
  };
  const episodes =
    error === null
      ? whole.map((json, at) => [opening({ advantage: advantages[at] }), json.subarray(1)])
      : outlines.map((each) => [Buffer.from(JSON.stringify(each))]);
  return { json: concat(withList(head, "episodes", episodes)), stale, error };
}
