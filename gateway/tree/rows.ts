import type { Trajectory } from "../../src/shared/api.js";
import type { Turn } from "../types.js";
import { pathTo } from "./tree.js";

export type RowSettings = Pick<Trajectory, "sampling" | "logprobs_mode" | "special_tokens">;

/**
 * The main conversation is the first one that offers tools, or else the first one, and it goes on after a compaction.
 * Its latest reply ends the main row. The session's last call is not a safe guide, as it can be a sub-agent's.
 */
function mainEnd(trained: readonly Turn[], ends: readonly Turn[], labelsSubagents: boolean): Turn | undefined {
  const unlabelled = trained.filter((turn) => turn.label === null);
  const first = unlabelled.find((turn) => turn.offeredTools) ?? unlabelled[0];
  // Tools outlast a rewritten opening. Sub-agents can share them, so they are a guide only where those are labelled.
  const identity = ({ keys }: Turn): string => (labelsSubagents ? keys.tools : keys.opening);
  const main = new Set(
    unlabelled.filter((turn) => turn === first || turn.branch?.reason === "compacted").map(identity),
  );
  const related = ends.filter((end) => end.label === null && main.has(identity(end)));
  return related.findLast((end) => end.offeredTools) ?? related.at(-1) ?? ends.at(-1);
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

/**
 * One row for each turn that nothing of its own kind continues, the main one last. A shared turn is trained in the
 * main row, or else in its first row of its own kind.
 */
export function buildRows(turns: readonly Turn[], settings: RowSettings, labelsSubagents = false): Trajectory[] {
  const trained = turns.filter((turn) => turn.delivery !== null && turn.trainable);
  const continued = new Set(trained.map(({ parent, label }) => `${parent} ${label}`));
  const ends = trained.filter(({ index, label }) => !continued.has(`${index} ${label}`));
  const main = mainEnd(trained, ends, labelsSubagents);
  if (!main) return [];

  // A turn whose earlier siblings are in no row forks none.
  const firstChild = new Map(trained.toReversed().map((turn) => [turn.parent, turn]));
  const forks = new Set(trained.filter((turn) => firstChild.get(turn.parent) !== turn));
  const unassigned = new Set(trained);
  const rowFor = (end: Turn): Trajectory => {
    const path = pathTo(turns, end);
    const own = new Set(path.filter((turn) => (end === main || turn.label === end.label) && unassigned.delete(turn)));
    return buildRow(path, own, forks, end === main ? "main" : (end.label ?? "branch"), settings);
  };
  const mainRow = rowFor(main);
  const others = ends.filter((end) => end !== main).map(rowFor);
  return [...others.filter((row) => row.version_spans.length > 0), mainRow];
}
