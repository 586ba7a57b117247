// The three fields in which NeMo Gym carries a call's tokens on its reply.
import { isRecord } from "../../common/json.js";
import { freeLength } from "../turn/tokens.js";
import type { Turn } from "../turn/types.js";

const NAMES = ["prompt_token_ids", "generation_token_ids", "generation_log_probs"] as const;
export type TokenFields = Readonly<Record<(typeof NAMES)[number], number[]>>;

/** `path` leads from a root to the turn. The fields have no mask, so what a grammar chose is only in the next prompt. */
export function tokenFields(path: readonly Turn[], turn: Turn): TokenFields | undefined {
  const free = freeLength(turn);
  if (free === 0) return undefined;
  const ids = path.flatMap(({ contextIds, sampled }) => [...contextIds, ...sampled.ids]);
  return {
    prompt_token_ids: ids.slice(0, turn.promptLength),
    generation_token_ids: Array.from(turn.sampled.ids.subarray(0, free)),
    generation_log_probs: Array.from(turn.sampled.logprobs.subarray(0, free)),
  };
}

/** Gym's agents echo them. They are never read, and would soon pass the limit on a body's values. */
export function dropTokenFields(body: unknown): void {
  const items = isRecord(body) ? (body.messages ?? body.input) : null;
  for (const item of Array.isArray(items) ? items : []) if (isRecord(item)) for (const name of NAMES) delete item[name];
}
