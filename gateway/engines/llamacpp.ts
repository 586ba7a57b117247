// llama-server's `/completion`.
//
// A token that ends inside a character gets no logprob, and in a stream not even its id. So a reply is sampled in short
// runs that are not streamed, and the server is asked again for each logprob that it left out.
import { z } from "zod";
import { InputError } from "../../common/errors.js";
import type { FinishReason } from "../turn/types.js";
import { type EngineRequest, freshSeed, type TokenSink } from "./engine.js";
import { checkPromptCount, type Server, type ServerOptions, type WireFormat } from "./server.js";

/** Short enough for the agent to see progress, and for a cancelled reply to end soon. */
const RUN_TOKENS = 64;
/** How many of the likeliest tokens to ask for, in turn, to find one among them. The last is any whole vocabulary. */
const SEARCH_DEPTHS = [256, 8192, 2 ** 22];

const propsSchema = z.object({ default_generation_settings: z.object({ n_ctx: z.int().min(2) }) });
const scoredSchema = z.object({ id: z.number(), logprob: z.unknown() });
const replySchema = z.object({
  tokens: z.array(z.number()).min(1),
  completion_probabilities: z.array(scoredSchema.extend({ top_logprobs: z.array(scoredSchema) })).default([]),
  truncated: z.literal(false, "it ran out of context"),
  tokens_evaluated: z.int(),
  tokens_predicted: z.int(),
  id_slot: z.int().optional(),
  /** `cache_n` counts the prompt's tokens that came from the cache. */
  timings: z.object({ cache_n: z.int().optional() }).optional(),
});
type Reply = z.output<typeof replySchema>;

/** The server's defaults are not neutral, and its flags can change any of them. */
const FIXED_SETTINGS = {
  // Only these run, in vLLM's order. The rest of the usual chain, with its penalties and min-p, is left out.
  samplers: ["temperature", "top_k", "top_p"],
  mirostat: 0,
  dynatemp_range: 0,
  min_keep: 0,
  logit_bias: [],
  ignore_eos: false,
  grammar: "",
  post_sampling_probs: false,
  return_tokens: true,
  cache_prompt: true,
  // Reusing cached tokens from another position would change their context.
  n_cache_reuse: 0,
  // A parser that reads nothing. The default one fails the request on text that is not valid UTF-8.
  chat_parser: JSON.stringify({ parsers: [{ type: "epsilon" }], rules: {}, root: 0 }),
  response_fields: Object.keys(replySchema.shape),
  stream: false,
};

async function complete(
  { http, model }: Server,
  context: readonly number[],
  settings: object,
  signal: AbortSignal,
  sink?: TokenSink,
): Promise<Reply> {
  const prompt = { sessionId: "", promptIds: Uint32Array.from(context) };
  const body = http.bodyWithPrompt({ model: model.id, ...FIXED_SETTINGS, ...settings }, "prompt", prompt, sink);
  const reply = await http.post("/completion", body, replySchema, signal);
  checkPromptCount(reply.tokens_evaluated, context.length);
  if (reply.tokens_predicted !== reply.tokens.length)
    throw new Error(`it counted ${reply.tokens_predicted} sampled tokens, but sent ${reply.tokens.length}`);
  return reply;
}

type Run = (context: readonly number[], settings: object, sink?: TokenSink) => Promise<Reply>;

/** One reply's runs, which reuse only what they have computed themselves. The server has no salt, and no way to flush. */
function inOwnSlot(run: Run): Run {
  let slot: number | undefined;
  let heldTokens = 0;
  return async (context, settings, sink) => {
    let reply = slot === undefined ? null : await run(context, { ...settings, id_slot: slot }, sink);
    // Any other count means that the slot was taken meanwhile, and may have been refilled from a saved prompt.
    const sound: unknown[] = [0, Math.min(heldTokens, context.length - 1)];
    if (!reply || !sound.includes(reply.timings?.cache_n))
      reply = await run(context, { ...settings, cache_prompt: false }, sink);
    slot = reply.id_slot;
    heldTokens = context.length + reply.tokens.length - 1;
    return reply;
  };
}

/** The server's logprob for `id` after `context`. */
async function score(run: Run, context: readonly number[], id: number): Promise<unknown> {
  for (const depth of SEARCH_DEPTHS) {
    // It lists the alternatives only beside a whole character, so one is forced. They are taken before that bias.
    const settings = { n_predict: 1, n_probs: depth, temperature: 0, logit_bias: [["a", 1000]] };
    const [position] = (await run(context, settings)).completion_probabilities;
    const found = position?.top_logprobs.find((entry) => entry.id === id);
    if (found) return found.logprob;
  }
  throw new Error(`it gave no logprob for the token ${id}`);
}

/**
 * `kept` is `ids` with some left out. Gives, for each of `ids`, its index in `kept`, or undefined where it was left
 * out or may have been: of two equal neighbours with one kept, neither is known. Null if `kept` does not fit at all.
 */
export function alignKept(ids: readonly number[], kept: readonly number[]): (number | undefined)[] | null {
  let next = 0;
  const earliest = ids.map((id) => (id === kept[next] ? next++ : undefined));
  if (next < kept.length) return null;
  const latest = ids.toReversed().map((id) => (id === kept[next - 1] ? --next : undefined));
  return latest.reverse().map((index, at) => (index === earliest[at] ? index : undefined));
}

function samplerOf({ temperature, top_p, top_k }: EngineRequest["sampling"]): object {
  return { temperature, top_p, top_k: Math.max(top_k, 0), seed: freshSeed() };
}

async function generate(
  run: Run,
  { promptIds, sampling, stopIds }: EngineRequest,
  sink: TokenSink,
): Promise<FinishReason> {
  const context = Array.from(promptIds);
  const end = promptIds.length + sampling.max_tokens;
  while (context.length < end) {
    const settings = { n_predict: Math.min(RUN_TOKENS, end - context.length), n_probs: 1, ...samplerOf(sampling) };
    const told = context.length === promptIds.length ? sink : undefined;
    const { tokens, completion_probabilities: entries } = await run(context, settings, told);
    const places = alignKept(
      tokens,
      entries.map(({ id }) => id),
    );
    if (!places) throw new Error("it sent a logprob for a token that it did not sample");

    // It can run past `n_predict` to finish a character.
    for (const [at, id] of tokens.slice(0, settings.n_predict).entries()) {
      const entry = entries[places[at] ?? -1];
      // A token accepted from a draft model has a placeholder for a logprob, and no alternatives.
      const logprob = entry?.top_logprobs.length ? entry.logprob : await score(run, context, id);
      sink.push({ ids: [id], logprobs: [logprob] });
      // It takes no stop ids, and guesses its own from the tokens' names. Only ours end a reply.
      if (stopIds.includes(id)) return "stop";
      context.push(id);
    }
  }
  return "length";
}

/** It cannot refer to a schema's root, as zod does for a recursive type. */
function withRootDefined(schema: EngineRequest["schema"]): unknown {
  const text = JSON.stringify(schema);
  if (!text.includes('"$ref":"#"')) return schema;
  const root = JSON.parse(text.replaceAll('"$ref":"#"', '"$ref":"#/$defs/whole-schema"'));
  return { ...root, $defs: { ...root.$defs, "whole-schema": root } };
}

/** In one run, since each starts the grammar afresh. No logprob is needed, so none is searched for. */
async function generateToSchema(
  run: Run,
  { promptIds, sampling, stopIds, schema }: EngineRequest,
  sink: TokenSink,
): Promise<FinishReason> {
  // Even an empty `grammar` makes it ignore the schema.
  const grammar = { json_schema: withRootDefined(schema), grammar: undefined };
  const settings = { n_predict: sampling.max_tokens, ...grammar, ...samplerOf(sampling) };
  const { tokens } = await run(Array.from(promptIds), settings, sink);
  const stopAt = tokens.findIndex((id) => stopIds.includes(id));
  const isCut = (stopAt < 0 ? tokens.length : stopAt) >= sampling.max_tokens;
  // The grammar can end on any token that the server takes for an end, whose text is no part of the answer.
  const ids = tokens.slice(0, isCut ? sampling.max_tokens : stopAt + 1 || -1);
  sink.push({ ids, logprobs: [] });
  return isCut ? "length" : "stop";
}

const routeFor = (route: string, { model }: Server): string => `${route}?model=${encodeURIComponent(model.id)}`;

/** Tells whether one server's cache can hold a prefix from other weights than those that a salt stands for. */
class CacheAge {
  private firstSalt: string | undefined;
  private hasAdapters: boolean | undefined;

  async mayBeStale(server: Server, salt: string, signal: AbortSignal): Promise<boolean> {
    this.firstSalt ??= salt;
    if (salt !== this.firstSalt) return true;
    // Their scales can have been changed before we came, which leaves the cache as it is.
    this.hasAdapters ??= await server.http
      .lookUp(routeFor("/lora-adapters", server), z.array(z.unknown()), signal)
      .then(
        (adapters) => adapters.length > 0,
        () => undefined,
      );
    return this.hasAdapters ?? true;
  }
}

export function format({ logprobsMode }: ServerOptions): WireFormat {
  if (logprobsMode !== "unknown" && logprobsMode !== "raw_logprobs")
    throw new InputError("--logprobs-mode: llama.cpp's server gives raw_logprobs, whatever its flags");
  const cache = new CacheAge();
  return {
    async usableLength(server, signal) {
      const props = await server.http.lookUp(routeFor("/props", server), propsSchema, signal);
      // On reaching a slot's last position it truncates the reply, or shifts the context.
      return props.default_generation_settings.n_ctx - 1;
    },
    logprobsMode: () => "raw_logprobs",
    saltsCache: () => true,
    takesSchema: () => true,
    ignoresModelName: true,
    tokenizeBody: (content) => ({ content, add_special: false, parse_special: true }),
    async generate(server, request, sink, signal) {
      const run: Run = (context, settings, told) => complete(server, context, settings, signal, told);
      const mayBeStale = request.cacheSalt && (await cache.mayBeStale(server, request.cacheSalt, signal));
      return (request.schema ? generateToSchema : generate)(mayBeStale ? inOwnSlot(run) : run, request, sink);
    },
  };
}
