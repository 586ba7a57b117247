// A training row, token by token.
import { isUtf8 } from "node:buffer";
import { messageOf } from "../../../common/errors.js";
import { ApiError } from "../../../common/http/errors.js";
import type { Tokenizer } from "../../../gateway/model/tokenizer.js";
import type { EpisodeFacts } from "../../records/facts.js";
import type { TokenDetail } from "../api.js";
import { inSession, resultOf } from "./records.js";
import type { Tokenizers } from "./tokenizers.js";

const REMEDY = "Start rollcage view with --model, naming the model's folder or hub name, to see text.";

function pieceOf(tokenizer: Tokenizer, id: number): string | number[] {
  const bytes = Buffer.from(tokenizer.bytesOf(id));
  return isUtf8(bytes) ? bytes.toString() : [...bytes];
}

/** The store has each reply both as ids and as text. Under the right tokenizer, the text's first word is in the ids. */
function spellsReplies(tokenizer: Tokenizer, facts: EpisodeFacts): boolean {
  const turns = inSession(facts, ({ store, session }) => store.turns(session.id)) ?? [];
  const checks = turns.flatMap(({ sampled, reply: { reasoning, content, toolCalls } }) => {
    const [word] = `${reasoning} ${content} ${toolCalls[0]?.arguments ?? ""}`.match(/[\p{L}\p{N}]{2,}/u) ?? [];
    return word ? [() => tokenizer.decode(sampled.ids).includes(word)] : [];
  });
  return checks.length === 0 || checks.some((check) => check());
}

async function spell(
  ids: readonly number[],
  facts: EpisodeFacts,
  tokenizers: Tokenizers,
): Promise<Pick<TokenDetail, "pieces" | "notice">> {
  const { model } = facts.setup;
  const onlyIds = (why: string): { pieces: null; notice: string } => ({
    pieces: null,
    notice: `Tokens are shown as ids, because ${why}. ${REMEDY}`,
  });
  try {
    const tokenizer = await tokenizers.of(model);
    if (!tokenizer) return onlyIds(`the tokenizer of ${model} is not on this machine`);
    if (!spellsReplies(tokenizer, facts)) return onlyIds("the tokenizer at hand does not spell the stored replies");
    return { pieces: Object.fromEntries([...new Set(ids)].map((id) => [id, pieceOf(tokenizer, id)])), notice: null };
  } catch (error) {
    return onlyIds(`the tokenizer cannot be read (${messageOf(error)})`);
  }
}

export async function tokenDetail(facts: EpisodeFacts, index: number, tokenizers: Tokenizers): Promise<TokenDetail> {
  const row = resultOf(facts)?.trajectories[index];
  if (!row) throw new ApiError("not_found", `this episode has no row ${index}`);
  const promptLength = row.prompt_ids.length;
  const ids = row.prompt_ids.concat(row.response_ids);
  const zeros = row.prompt_ids.map(() => 0);
  return {
    ids,
    mask: zeros.concat(row.response_mask),
    logprobs: zeros.concat(row.response_logprobs),
    spans: row.version_spans.map((span) => ({
      ...span,
      start: span.start + promptLength,
      end: span.end + promptLength,
    })),
    promptLength,
    logprobsMode: row.logprobs_mode,
    ...(await spell(ids, facts, tokenizers)),
  };
}
