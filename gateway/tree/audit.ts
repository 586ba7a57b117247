// Checks finished rows against the digests taken at the engine's edge. It knows nothing of how rows are built.
import { createHash, hash } from "node:crypto";
import type { ImageFile, RoutedExperts, Trajectory } from "../../common/api.js";
import { imagesDigest, routesDigest, sampleDigest } from "../turn/digests.js";
import { type Routes, type RoutesEvidence, sliceRoutes } from "../turn/routes.js";
import { freeLength } from "../turn/tokens.js";
import { isTrained, type Turn } from "../turn/types.js";

export interface AuditResult {
  readonly trainedTokens: number;
  readonly problems: readonly string[];
}

/** What the engine was sent and what it answered, for one delivered turn. */
interface Evidence {
  readonly index: number;
  readonly promptDigest: string;
  readonly sampleDigest: string;
  readonly length: number;
  /** How many of those, from the first, no grammar chose. */
  readonly free: number;
  readonly imagesDigest: string;
  readonly routes: RoutesEvidence | undefined;
}

/** Each is set for a session that records such things. */
export interface Recorded {
  /** By turn. */
  readonly routes?: ReadonlyMap<number, RoutesEvidence> | undefined;
  readonly images?: { readonly tokenId: number; readonly files: Readonly<Record<string, ImageFile>> } | undefined;
}

function routesOf({ dtype, shape: [, layers, topK], data }: RoutedExperts): Routes {
  return { layers, topK, experts: dtype === "uint16" ? new Uint16Array(new Uint8Array(data).buffer) : data };
}

/** Its routes must have one position less than its ids. */
function routesProblem({ routed_experts: stated, prompt_ids, response_ids }: Trajectory): string | null {
  if (!stated) return "it has no routed experts";
  const [positions, layers, topK] = stated.shape;
  const fits = stated.data.length === positions * layers * topK * (stated.dtype === "uint16" ? 2 : 1);
  return fits && positions === prompt_ids.length + response_ids.length - 1
    ? null
    : "its routed experts and its ids differ in length";
}

function imagesProblem(row: Trajectory, { tokenId, files }: NonNullable<Recorded["images"]>): string | null {
  const { images = [] } = row;
  const broken = images.find(({ digest }) => !files[digest] || hash("sha256", files[digest].data) !== digest);
  if (broken) return `the file of its image ${broken.digest} is missing, or has changed`;
  const stray = row.prompt_ids
    .concat(row.response_ids)
    .findIndex((id, at) => id === tokenId && !images.some(({ start, end }) => start <= at && at < end));
  return stray < 0 ? null : `the image token at position ${stray} belongs to no image`;
}

/** Returns the row's first problem. Each turn that it trains is taken out of `untrained`. */
function auditRow(row: Trajectory, untrained: Set<Evidence>, recorded: Recorded): string | null {
  const { prompt_ids: prompt, response_ids: ids, response_mask: mask, response_logprobs: logprobs } = row;
  if (mask.length !== ids.length || logprobs.length !== ids.length)
    return "its ids, mask and logprobs differ in length";
  const problem = (recorded.routes && routesProblem(row)) ?? (recorded.images && imagesProblem(row, recorded.images));
  if (problem) return problem;
  const routes = recorded.routes && row.routed_experts && routesOf(row.routed_experts);

  const prefix = createHash("sha256").update(`[${prompt.join(",")}`);
  for (let at = 0; at < ids.length; ) {
    let end = at + 1;
    if (mask[at] === 1) {
      const digest = prefix.copy().update("]").digest("hex");
      const asked = [...untrained].filter((turn) => turn.promptDigest === digest);
      if (asked.length === 0)
        return `the ids before position ${at} are not a prompt that the engine was sent, or its reply is trained twice`;
      // Two images of one size have the same ids.
      const shown = imagesDigest((row.images ?? []).filter(({ start }) => start < prompt.length + at));
      const saw = asked.filter((turn) => turn.imagesDigest === shown);
      if (saw.length === 0) return `the images before position ${at} are not those that the engine was sent`;
      const sampled = saw.filter(
        ({ length, sampleDigest: expected }) =>
          sampleDigest({ ids: ids.slice(at, at + length), logprobs: logprobs.slice(at, at + length) }) === expected,
      );
      if (sampled.length === 0) return `the ids or logprobs from position ${at} are not what the engine returned`;
      const turn = sampled.find(({ length, routes: sent }) => {
        const last = prompt.length + at + length - 1;
        return !routes || (sent && routesDigest(sliceRoutes(routes, last - sent.positions, last)) === sent.digest);
      });
      if (!turn) return `the routed experts of the reply at position ${at} are not what the engine returned`;
      end = at + turn.length;
      const freeEnd = at + turn.free;
      if (mask.slice(at, freeEnd).some((bit) => bit !== 1)) return `the reply at position ${at} is only partly trained`;
      if (mask.slice(freeEnd, end).some(Boolean))
        return `the reply at position ${at} is trained where a grammar chose it`;
      untrained.delete(turn);
    } else if (mask[at] !== 0 || logprobs[at] !== 0) {
      return `position ${at} is context, but its mask or logprob is not 0`;
    }
    prefix.update(`,${ids.slice(at, end).join(",")}`);
    at = end;
  }
  return null;
}

/** Holds when each trained token follows exactly the prompt that was sent, and each free, delivered token is trained once. */
export function auditRows(rows: readonly Trajectory[], turns: readonly Turn[], recorded: Recorded = {}): AuditResult {
  const untrained = new Set<Evidence>(
    turns
      .filter((turn) => isTrained(turn) && turn.sampled.ids.length > 0 && freeLength(turn) > 0)
      .map((turn) => ({
        ...turn,
        length: turn.sampled.ids.length,
        free: freeLength(turn),
        imagesDigest: turn.images?.sentDigest ?? imagesDigest([]),
        routes: recorded.routes?.get(turn.index),
      })),
  );
  const problems = rows.flatMap((row, at) => {
    const problem = auditRow(row, untrained, recorded);
    return problem ? [`row ${at}: ${problem}`] : [];
  });
  if (problems.length === 0)
    for (const { index } of untrained) problems.push(`turn ${index} was delivered, but no row trains it`);
  const trainedTokens = rows.reduce((sum, row) => sum + row.response_mask.filter(Boolean).length, 0);
  return { trainedTokens, problems };
}
