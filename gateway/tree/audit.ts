// Checks finished rows against the digests taken at the engine's edge. It knows nothing of how rows are built.
import { createHash } from "node:crypto";
import type { Trajectory } from "../../common/api.js";
import { sampleDigest } from "../turn/digests.js";
import { freeLength } from "../turn/tokens.js";
import type { Turn } from "../turn/types.js";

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
}

/** Returns the row's first problem. Each turn that it trains is taken out of `untrained`. */
function auditRow(row: Trajectory, untrained: Set<Evidence>): string | null {
  const { prompt_ids: prompt, response_ids: ids, response_mask: mask, response_logprobs: logprobs } = row;
  if (mask.length !== ids.length || logprobs.length !== ids.length)
    return "its ids, mask and logprobs differ in length";

  const prefix = createHash("sha256").update(`[${prompt.join(",")}`);
  for (let at = 0; at < ids.length; ) {
    let end = at + 1;
    if (mask[at] === 1) {
      const digest = prefix.copy().update("]").digest("hex");
      const asked = [...untrained].filter((turn) => turn.promptDigest === digest);
      if (asked.length === 0)
        return `the ids before position ${at} are not a prompt that the engine was sent, or its reply is trained twice`;
      const turn = asked.find(
        ({ length, sampleDigest: expected }) =>
          sampleDigest({ ids: ids.slice(at, at + length), logprobs: logprobs.slice(at, at + length) }) === expected,
      );
      if (!turn) return `the ids or logprobs from position ${at} are not what the engine returned`;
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
export function auditRows(rows: readonly Trajectory[], turns: readonly Turn[]): AuditResult {
  const untrained = new Set<Evidence>(
    turns
      .filter((turn) => turn.delivery !== null && turn.trainable && turn.sampled.ids.length > 0 && freeLength(turn) > 0)
      .map((turn) => ({ ...turn, length: turn.sampled.ids.length, free: freeLength(turn) })),
  );
  const problems = rows.flatMap((row, at) => {
    const problem = auditRow(row, untrained);
    return problem ? [`row ${at}: ${problem}`] : [];
  });
  if (problems.length === 0)
    for (const { index } of untrained) problems.push(`turn ${index} was delivered, but no row trains it`);
  const trainedTokens = rows.reduce((sum, row) => sum + row.response_mask.filter(Boolean).length, 0);
  return { trainedTokens, problems };
}
