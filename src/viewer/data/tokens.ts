// A training row, token by token.
import { isUtf8 } from "node:buffer";
import { messageOf } from "../../../common/errors.js";
import { ApiError } from "../../../common/http/errors.js";
import { modelFolder, TOKENIZER_FILES } from "../../../gateway/model/files.js";
import { Tokenizer } from "../../../gateway/model/tokenizer.js";
import { readTokenizerFile } from "../../../gateway/model/tokenizer-file.js";
import type { Turn } from "../../../gateway/turn/types.js";
import type { TokenDetail } from "../api.js";
import type { Query } from "../queries.js";
import type { Snapshot } from "./snapshot.js";

const REMEDY = "Start rollcage view with --model, naming the model's folder or hub name, to see text.";

/** Opens tokenizers from folders and from the cache. A store names its models, so it must not cause a download. */
export class Tokenizers {
  private readonly opened = new Map<string, Tokenizer>();

  /** `override` is a folder that stands in for every model. */
  constructor(private readonly override: string | undefined) {}

  /** Null when its files are not at hand. */
  async of(model: string | null): Promise<Tokenizer | null> {
    const folder = this.override ?? (model === null ? null : await folderAtHand(model));
    if (folder === null) return null;
    const tokenizer = this.opened.get(folder) ?? new Tokenizer(await readTokenizerFile(folder));
    this.opened.set(folder, tokenizer);
    return tokenizer;
  }
}

/** A download that is cancelled from the start sends nothing. */
const folderAtHand = (model: string): Promise<string | null> =>
  modelFolder(model, TOKENIZER_FILES, () => undefined, AbortSignal.abort()).catch(() => null);

function pieceOf(tokenizer: Tokenizer, id: number): string | number[] {
  const bytes = Buffer.from(tokenizer.bytesOf(id));
  return isUtf8(bytes) ? bytes.toString() : [...bytes];
}

/** The store has each reply both as ids and as text. Under the right tokenizer, the text's first word is in the ids. */
function spellsReplies(tokenizer: Tokenizer, turns: readonly Turn[]): boolean {
  const checks = turns.flatMap(({ sampled, reply: { reasoning, content, toolCalls } }) => {
    const [word] = `${reasoning} ${content} ${toolCalls[0]?.arguments ?? ""}`.match(/[\p{L}\p{N}]{2,}/u) ?? [];
    return word ? [() => tokenizer.decode(sampled.ids).includes(word)] : [];
  });
  return checks.length === 0 || checks.some((check) => check());
}

async function spell(
  ids: readonly number[],
  turns: readonly Turn[],
  model: string | null,
  tokenizers: Tokenizers,
): Promise<Pick<TokenDetail, "pieces" | "notice">> {
  const onlyIds = (why: string): { pieces: null; notice: string } => ({
    pieces: null,
    notice: `Tokens are shown as ids, because ${why}. ${REMEDY}`,
  });
  try {
    const tokenizer = await tokenizers.of(model);
    if (!tokenizer) return onlyIds(`the tokenizer of ${model} is not on this machine`);
    if (!spellsReplies(tokenizer, turns)) return onlyIds("the tokenizer at hand does not spell the stored replies");
    return { pieces: Object.fromEntries([...new Set(ids)].map((id) => [id, pieceOf(tokenizer, id)])), notice: null };
  } catch (error) {
    return onlyIds(`the tokenizer cannot be read (${messageOf(error)})`);
  }
}

export async function tokenDetail(
  snapshot: Snapshot,
  query: Query<"tokens">,
  tokenizers: Tokenizers,
): Promise<TokenDetail> {
  const { summary, stored } = snapshot.episode(query.id);
  const row = stored.result()?.trajectories[query.row];
  if (!row) throw new ApiError("not_found", `this episode has no row ${query.row}`);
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
    images: row.images ?? [],
    hasRoutes: Boolean(stored.session?.settings.routed_experts ?? row.routed_experts),
    ...(await spell(ids, stored.turns() ?? [], summary.setup.model, tokenizers)),
  };
}
