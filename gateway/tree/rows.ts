import type { Trajectory } from "../../src/shared/api.js";
import type { Chain } from "./chains.js";

export type RowSettings = Pick<Trajectory, "sampling" | "logprobs_mode" | "special_tokens">;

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
