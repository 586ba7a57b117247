// Picks one row, for a trainer that takes one an episode.
import type { RoutedExperts, Trajectory } from "../../common/api.js";
import { versionRange } from "../../common/api.js";
import { digestOf } from "../../common/digest.js";
import {
  joinParts,
  type Part,
  type Stored,
  sizeOf,
  sliceParts,
  storedOf,
  widened,
  withStoredData,
} from "../../common/stored-bytes.js";
import type { RowRule } from "./api.js";
import { type SharedSpan, sharedSpansOf } from "./shared-spans.js";

export const trainedTokens = (rows: readonly Trajectory[]): number =>
  rows.flatMap((row) => row.version_spans).reduce((sum, { start, end }) => sum + end - start, 0);

function storedRoutes(routes: RoutedExperts): Stored {
  const stored = storedOf(routes);
  if (!stored) throw new Error("its routes are not in a store");
  return stored;
}

/** The routes that sampled `from`'s ids between these places. A row that read them as context can have others. */
function withRoutesOf(from: RoutedExperts, own: RoutedExperts, start: number, end: number): RoutedExperts {
  const dtype = from.dtype === own.dtype ? own.dtype : "uint16";
  const partsOf = (routes: RoutedExperts): readonly Part[] => {
    const { parts } = storedRoutes(routes);
    return routes.dtype === dtype ? parts : parts.map(widened);
  };
  const [ours, theirs] = [partsOf(own), partsOf(from)];
  const width = sizeOf(ours) / own.shape[0];
  const [first, last] = [(start - 1) * width, (end - 1) * width];
  const parts = joinParts([
    ...sliceParts(ours, 0, first),
    ...sliceParts(theirs, first, last),
    ...sliceParts(ours, last),
  ]);
  return withStoredData({ dtype, shape: own.shape }, { ...storedRoutes(own), parts });
}

/** A turn that rows share is trained in one of them. With that row dropped, the one that is kept takes it over. */
function withSharedTurns(row: Trajectory, shared: readonly SharedSpan[]): Trajectory {
  const [mask, logprobs, spans] = [[...row.response_mask], [...row.response_logprobs], [...row.version_spans]];
  const replicas = [...(row.replica_spans ?? [])];
  const prompt = row.prompt_ids.length;
  let routes = row.routed_experts;
  for (const { from: other, span } of shared) {
    const shift = other.prompt_ids.length - prompt;
    const [start, end] = [span.start + shift, span.end + shift];
    mask.fill(1, start, end);
    for (let at = start; at < end; at++) logprobs[at] = other.response_logprobs[at - shift] as number;
    spans.push({ start, end, version: span.version });
    for (const each of other.replica_spans ?? []) {
      const [first, last] = [Math.max(start, each.start + shift), Math.min(end, each.end + shift)];
      if (first < last) replicas.push({ ...each, start: first, end: last });
    }
    if (routes && other.routed_experts)
      routes = withRoutesOf(other.routed_experts, routes, prompt + start, prompt + end);
  }
  for (const list of [spans, replicas]) list.sort((a, b) => a.start - b.start);
  return {
    ...row,
    response_mask: mask,
    response_logprobs: logprobs,
    version_spans: spans,
    ...versionRange(spans),
    ...(replicas.length > 0 && { replica_spans: replicas }),
    ...(routes && { routed_experts: routes }),
  };
}

/** The row that trains a token drawn from all of them. So no agent's part of a program is left out for good. */
function drawnRow(rows: readonly Trajectory[], seed: string): [number, Trajectory][] {
  const share = Number.parseInt(digestOf(seed).slice(0, 8), 16) / 2 ** 32;
  let token = share * trainedTokens(rows);
  for (const [at, row] of rows.entries()) {
    token -= trainedTokens([row]);
    if (token < 0 || at === rows.length - 1) return [[at, row]];
  }
  return [];
}

/**
 * Gives the rows to keep, by their place among all. On a tie the later row wins, and so the main one. One `seed` always
 * draws the same row.
 */
export function selectRows(rows: readonly Trajectory[], rule: RowRule, seed: string): Map<number, Trajectory> {
  if (rule === "all") return new Map(rows.entries());
  if (rule === "drawn") return new Map(drawnRow(rows, seed));
  const sharedSpans = sharedSpansOf(rows);
  let best: { at: number; row: Trajectory; shared: SharedSpan[]; tokens: number } | undefined;
  for (const [at, row] of [...rows.entries()].slice(rule === "main" ? -1 : 0)) {
    const shared = sharedSpans(at);
    const tokens = shared.reduce((sum, { start, end }) => sum + end - start, trainedTokens([row]));
    if (!best || tokens >= best.tokens) best = { at, row, shared, tokens };
  }
  return new Map(best && [[best.at, withSharedTurns(best.row, best.shared)]]);
}
