import type { Trajectory } from "../../src/shared/api.js";
import type { Turn } from "../types.js";
import { pathTo } from "./tree.js";

export type RowSettings = Pick<Trajectory, "sampling" | "logprobs_mode" | "special_tokens">;

/**
 * The main conversation is the first one that offers tools, or else the first one. Its latest reply ends the main
 * row. The session's last call is not a safe guide, as it can be a sub-agent's or a side call.
 */
function mainLeaf(delivered: readonly Turn[], leaves: readonly Turn[]): Turn | undefined {
  const first = delivered.find((turn) => turn.offeredTools) ?? delivered[0];
  const related = leaves.filter((leaf) => leaf.keys.opening === first?.keys.opening);
  return related.findLast((leaf) => leaf.offeredTools) ?? related.at(-1) ?? leaves.at(-1);
}

function buildRow(
  path: readonly Turn[],
  trained: ReadonlySet<Turn>,
  forks: ReadonlySet<Turn>,
  kind: string,
  settings: RowSettings,
): Trajectory {
  const branch = path.findLast((turn) => forks.has(turn))?.branch;
  const row: Trajectory = {
    kind,
    branch_reason: branch?.reason ?? null,
    branch_detail: branch?.detail ?? null,
    prompt_ids: Array.from(path[0]?.contextIds ?? []),
    response_ids: [],
    response_mask: [],
    response_logprobs: [],
    version_spans: [],
    num_turns: path.length,
    ...settings,
  };
  const append = (ids: Uint32Array, logprobs?: Float64Array): void =>
    ids.forEach((id, at) => {
      row.response_ids.push(id);
      row.response_mask.push(logprobs ? 1 : 0);
      row.response_logprobs.push(logprobs?.[at] ?? 0);
    });

  for (const turn of path) {
    if (turn.parent !== null) append(turn.contextIds);
    const start = row.response_ids.length;
    append(turn.sampledIds, trained.has(turn) ? turn.logprobs : undefined);
    if (trained.has(turn)) row.version_spans.push({ start, end: row.response_ids.length, version: null });
  }
  return row;
}

/** One row for each delivered leaf, the main one last. A shared turn is trained in the main row, or else in its first. */
export function buildRows(turns: readonly Turn[], settings: RowSettings): Trajectory[] {
  const delivered = turns.filter((turn) => turn.delivery !== null);
  const parents = new Set(delivered.map((turn) => turn.parent));
  const leaves = delivered.filter((turn) => !parents.has(turn.index));
  const main = mainLeaf(delivered, leaves);
  if (!main) return [];

  // A turn whose earlier siblings were all undelivered forks no row.
  const firstChild = new Map(delivered.toReversed().map((turn) => [turn.parent, turn]));
  const forks = new Set(delivered.filter((turn) => firstChild.get(turn.parent) !== turn));
  const unassigned = new Set(delivered);
  const rowFor = (leaf: Turn): Trajectory => {
    const path = pathTo(turns, leaf);
    const trained = new Set(path.filter((turn) => unassigned.delete(turn)));
    return buildRow(path, trained, forks, leaf === main ? "main" : "branch", settings);
  };
  const mainRow = rowFor(main);
  return [...leaves.filter((leaf) => leaf !== main).map(rowFor), mainRow];
}
