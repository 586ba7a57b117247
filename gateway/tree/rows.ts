import type { Trajectory } from "../../common/api.js";
import { versionRange } from "../../common/api.js";
import { firstRuns, freeLength, type VersionRun } from "../turn/tokens.js";
import type { Turn } from "../turn/types.js";
import type { Chain } from "./chains.js";

export type RowSettings = Pick<Trajectory, "sampling" | "logprobs_mode" | "special_tokens" | "prefix_cache">;

type Span<Key extends keyof VersionRun> = { start: number; end: number } & Pick<VersionRun, Key>;

/** Where a turn's trained tokens have one version, or one replica. */
function spansOf<Key extends "version" | "replica">(key: Key, turn: Turn, offset: number): Span<Key>[] {
  const spans: Span<Key>[] = [];
  for (const run of firstRuns(turn.sampled.versions, freeLength(turn))) {
    const last = spans.at(-1);
    const start = last?.end ?? offset;
    if (last && last[key] === run[key]) last.end += run.tokens;
    else spans.push({ start, end: start + run.tokens, [key]: run[key] } as Span<Key>);
  }
  return spans;
}

export function buildRow({ kind, path, own: trained, branch }: Chain, settings: RowSettings): Trajectory {
  const row: Trajectory = {
    kind,
    branch_reason: branch?.reason ?? null,
    branch_detail: branch?.detail ?? null,
    prompt_ids: Array.from(path[0]?.contextIds ?? []),
    response_ids: [],
    response_mask: [],
    response_logprobs: [],
    version_spans: [],
    min_version: null,
    max_version: null,
    num_turns: path.length,
    ...settings,
  };
  const append = (ids: Uint32Array, logprobs?: Float64Array): void =>
    ids.forEach((id, at) => {
      row.response_ids.push(id);
      row.response_mask.push(logprobs ? 1 : 0);
      row.response_logprobs.push(logprobs?.[at] ?? 0);
    });

  const replicas: NonNullable<Trajectory["replica_spans"]> = [];
  for (const turn of path) {
    if (turn.parent !== null) append(turn.contextIds);
    const start = row.response_ids.length;
    const count = trained.has(turn) ? freeLength(turn) : 0;
    append(turn.sampled.ids.subarray(0, count), turn.sampled.logprobs);
    append(turn.sampled.ids.subarray(count));
    if (!trained.has(turn)) continue;
    row.version_spans.push(...spansOf("version", turn, start));
    for (const { replica, ...span } of spansOf("replica", turn, start))
      if (replica) replicas.push({ ...span, replica });
  }
  const images = path.flatMap((turn) => turn.images?.added ?? []);
  return {
    ...row,
    ...versionRange(row.version_spans),
    ...(replicas.length > 0 && { replica_spans: replicas }),
    ...(images.length > 0 && { images }),
  };
}

/** An answer that is only context counts too: its reward is as old as it is, and has a vote in the baseline. */
export function oldestResumes(chains: readonly Chain[]): number | null {
  const counts = chains.flatMap(({ own }) => [...own].flatMap(({ sampled }) => sampled.versions[0]?.resumes ?? []));
  return counts.length > 0 ? counts.reduce((a, b) => Math.min(a, b)) : null;
}
