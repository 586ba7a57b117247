// What a finished group amounts to for a trainer.

import type { ImageFile, SessionResult } from "../../common/api.js";
import { ENCODINGS, JSON_TYPE, type MediaType, MSGPACK_TYPE, type Pieces } from "../../common/http/encodings.js";
import { dataSize, holdersIn, type Part, sizeOf } from "../../common/stored-bytes.js";
import type { WithChunks } from "../../common/thread.js";
import type { GroupRecord } from "../../runner/ledger/groups.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import type { DeliveredEpisode, DeliveredGroup } from "./api.js";
import type { GroupSpec } from "./group-spec.js";
import { selectRows, trainedTokens } from "./select-row.js";

type PackedSpec = Omit<GroupSpec, "task"> & { readonly task: { readonly id: string } };

export interface PackRequest {
  readonly group: GroupRecord<PackedSpec>;
  /** For each episode, the weight updates so far at its gateway, where that is known. */
  readonly updates: readonly (number | undefined)[];
  /** A reason not to give its rows that is known beforehand. */
  readonly refusal: string | null;
  readonly type: MediaType;
}

/** The others ask for the next bytes of large packed groups, and let go of those. */
export type PackerRequest =
  | PackRequest
  | { readonly parts: readonly Part[]; readonly room: ArrayBuffer }
  | { readonly release: readonly string[] };

export interface EndedEpisode {
  /** Only the id, if the ledger lacks it. */
  readonly attempt: Pick<AttemptRecord, "episodeId"> & Partial<AttemptRecord>;
  readonly session: SessionResult | null;
  readonly staleness: number | null;
  /** Why it cannot be read back from the store. */
  readonly problem?: string;
}

export interface PackedGroup extends WithChunks<Part> {
  /** The places of the episodes that are too old to be trained. */
  readonly stale: readonly number[];
  readonly error: string | null;
}

/** The advantage is added once all of the group has been read. */
type Described = Omit<DeliveredEpisode, "advantage">;

/** With its envelope, a reply still fits into one string of a JavaScript client's. */
export const MAX_JSON_MIB = 500;
/** A group is held in memory, but for what MessagePack leaves in the store. This much is over 150 million tokens. */
const MAX_HELD_MIB = 2048;
const SMALLER = "ask for fewer episodes, or for one row of each";
const LIMITS: Record<MediaType, { readonly mib: number; readonly excess: string }> = {
  [JSON_TYPE]: {
    mib: MAX_JSON_MIB,
    excess: `it is past ${MAX_JSON_MIB} MiB as JSON; receive it again with Accept: ${MSGPACK_TYPE}, or ${SMALLER}`,
  },
  [MSGPACK_TYPE]: { mib: MAX_HELD_MIB, excess: `it is past ${MAX_HELD_MIB} MiB without routes and images; ${SMALLER}` },
};
const SHORT_DETAIL = 1000;

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

/** Encodes values for as long as they fit into a group. */
class Packing {
  private room: number;

  constructor(private readonly type: MediaType) {
    this.room = LIMITS[type].mib * 2 ** 20;
  }

  /** Counts bytes before they are read, so that none is read in vain. */
  reserve(holders: Parameters<typeof dataSize>[0][]): number {
    const size = this.type === JSON_TYPE ? sum(holders.map((each) => 4 * Math.ceil(dataSize(each) / 3))) : 0;
    this.room -= size;
    return size;
  }

  /** Undefined if it does not fit. `reserved` is the part of it that has been counted. */
  add(value: object, reserved = 0): Pieces | undefined {
    if (this.room < 0) return undefined;
    try {
      const pieces = ENCODINGS[this.type].encode(value);
      this.room -= sizeOf(pieces.filter((piece) => piece instanceof Uint8Array)) - reserved;
      return this.room < 0 ? undefined : pieces;
    } catch (error) {
      if (error instanceof RangeError) return undefined;
      throw error;
    }
  }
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
  spec: PackedSpec,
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
    replies: session?.replies ?? null,
    trajectories: rows,
    conversations: session?.has_tokens ? conversations?.filter((_, at) => kept.has(at)) : conversations,
    excluded: dropped > 0 ? [...excluded, { reason: leftOut ?? "unselected", tokens: dropped }] : excluded,
    warnings: record.warnings ?? [],
    sampled_tokens: trainedTokens(all) + sum(excluded.map(({ tokens }) => tokens)),
    delivered_tokens: trainedTokens(rows),
  };
}

/** Without anything that can be large. */
function outline(episode: EndedEpisode, spec: PackedSpec): DeliveredEpisode {
  const { conversations: _, detail, ...rest } = describe(episode, spec, "undelivered");
  // A slice would keep the whole text alive.
  const short = detail && Buffer.from(detail.slice(0, SHORT_DETAIL)).toString();
  return { ...rest, detail: short, advantage: null, reward_info: null, warnings: [] };
}

/**
 * Holds one episode's rows at a time. A group that cannot be given whole comes with its `error` and no rows, since a
 * part of it would have another baseline.
 */
export function packGroup({ group, refusal, type }: PackRequest, ended: Iterable<EndedEpisode>): PackedGroup {
  const { id, spec, purpose, reruns, receipt } = group;
  const { encode, merge, list } = ENCODINGS[type];
  const outlines: DeliveredEpisode[] = [];
  const whole: Pieces[] = [];
  const stale: number[] = [];
  const images: Record<string, ImageFile> = {};
  let [error, runId, delivered] = [refusal, "", 0];
  const packing = new Packing(type);
  packing.add({ metadata: spec.metadata });
  for (const episode of ended) {
    const at = outlines.push(outline(episode, spec)) - 1;
    const isOld = receipt ? receipt.includes(at) : isStale(episode, spec.maxStaleness);
    if (isOld) stale.push(at);
    runId ||= episode.attempt.runId ?? "";
    error ??= episode.problem ?? null;
    if (error !== null) continue;
    const described = describe(episode, spec, isOld ? "stale" : undefined);
    const shown = new Set(described.trajectories.flatMap((row) => row.images ?? []).map(({ digest }) => digest));
    for (const [digest, file] of Object.entries(episode.session?.images ?? {})) {
      if (!shown.has(digest) || images[digest]) continue;
      images[digest] = file;
      packing.reserve([file]);
    }
    const pieces = packing.add(described, packing.reserve(holdersIn(described)));
    if (pieces) whole.push(pieces);
    else error = LIMITS[type].excess;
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
    ...(spec.fork && { forked_from: spec.fork }),
    baseline,
    reruns,
    error,
    sampled_tokens: sum(outlines.map((episode) => episode.sampled_tokens)),
    delivered_tokens: error === null ? delivered : 0,
    ...(error === null && Object.keys(images).length > 0 && { images }),
  };
  const episodes =
    error === null ? whole.map((rest, at) => merge(encode({ advantage: advantages[at] }), rest)) : outlines.map(encode);
  return { chunks: merge(encode(head), list("episodes", episodes)), stale, error };
}
