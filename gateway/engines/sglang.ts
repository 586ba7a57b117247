// SGLang's `/generate`.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { SharedWork } from "../../common/async.js";
import { randomId } from "../../common/digest.js";
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import { EngineAborted, type EngineRequest, freshSeed, type TokenSink } from "./engine.js";
import { failureWith, nullIfNoRoute, type ServerHttp } from "./http.js";
import {
  checkPromptCount,
  finishReasonOf,
  NO_PENALTIES,
  type Server,
  type ServerOptions,
  type WireFormat,
} from "./server.js";

/** The scheduler refuses a prompt that comes this close to the context length. */
const SCHEDULER_RESERVE = 6;
/** Below this temperature it samples greedily, and divides nothing. */
const GREEDY_BELOW = 1e-6;

/** By default each event repeats the reply so far, so one for every token would cost minutes of CPU on a long reply. */
const TOKENS_PER_EVENT = 32;

const infoSchema = z.object({
  max_req_input_len: z.int().positive().nullish(),
  speculative_num_steps: z.int().nullish(),
  speculative_eagle_topk: z.int().nullish(),
  speculative_num_draft_tokens: z.int().nullish(),
  enable_deterministic_inference: z.boolean().nullish(),
  launch_command: z.string().nullish(),
  served_model_name: z.string().nullish(),
  /** How long each phase of its start took, which no two processes share. */
  startup_time: z.unknown().optional(),
});
type Info = z.output<typeof infoSchema>;

const eventSchema = z.object({
  meta_info: z.object({
    prompt_tokens: z.int().optional(),
    cached_tokens: z.int().nullish(),
    /** A running total, in both kinds of stream. */
    completion_tokens: z.int().optional(),
    /** Each is `[logprob, id, text]`. */
    output_token_logprobs: z.array(z.array(z.unknown())).nullish(),
    finish_reason: z
      .object({
        type: z.string(),
        matched: z.unknown().optional(),
        message: z.string().nullish(),
        status_code: z.int().nullish(),
      })
      .nullish(),
  }),
});
type Meta = z.output<typeof eventSchema>["meta_info"];

async function readInfo(http: ServerHttp, signal: AbortSignal | undefined): Promise<Info> {
  const read = (route: string): Promise<Info | null> => http.lookUp(route, infoSchema, signal).catch(nullIfNoRoute);
  return (await read("/server_info")) ?? (await read("/get_server_info")) ?? {};
}

/** It is known to have drawn its own seed. A configuration file could name one. */
const seedsItself = ({ enable_deterministic_inference: isDeterministic, launch_command: command }: Info): boolean =>
  isDeterministic === false && typeof command === "string" && !/seed|--random|--config/.test(command);

/** Loading weights from disk renames the model to their path, which must not pass for a restart with another model. */
class Renaming {
  private startupTime: unknown;
  private latestName: string | undefined;
  private readonly asking = new SharedWork();

  /** For a process that is known to hold the model. */
  noteProcess({ model }: Server, info: Info): void {
    // An adapter keeps its name, so one that is not listed is gone.
    this.startupTime = model.parent ? null : info.startup_time;
  }

  async explains(
    http: ServerHttp,
    name: string,
    listed: string,
    signal = new AbortController().signal,
  ): Promise<boolean> {
    if (listed === this.latestName) return true;
    await this.asking.join(async () => {
      const now = await readInfo(http, undefined);
      // Most releases report the name at launch here. Those that report the latest also say how long their start took.
      const isSameProcess = this.startupTime && isDeepStrictEqual(now.startup_time, this.startupTime);
      if (now.served_model_name === name || isSameProcess) this.latestName = listed;
    }, signal);
    return listed === this.latestName;
  }
}

/** Servers drop a field that they do not know, so a cache hit is trusted only once another salt has been seen to miss. */
class SaltProof {
  private provenFor: string | null = null;
  private readonly trial = new SharedWork();

  /** For a call that hit the cache. `cachedUnder` sends its prompt again, and gives how many tokens were cached. */
  async require(salt: string, cachedUnder: (salt: string) => Promise<number>, signal: AbortSignal): Promise<void> {
    // Each salt is proven afresh, as a trial behind a router can reach a worker that has nothing cached.
    if (this.provenFor === salt) return;
    await this.trial.join(async () => {
      if ((await cachedUnder(randomId())) > 0)
        throw new Error(
          "its prefix cache ignores the salt, and so can outlive a weight update; upgrade it, or flush the cache at each update and give --prefix-cache flushed",
        );
      this.provenFor = salt;
    }, signal);
  }
}

function usableLength({ model }: Server, info: Info): number | null {
  // Draft tokens count against the context too.
  const draftTree = (info.speculative_num_steps ?? 0) * (info.speculative_eagle_topk ?? 0);
  const reserve = Math.max(SCHEDULER_RESERVE, draftTree, info.speculative_num_draft_tokens ?? 0);
  // The scheduler's own limit is lower where the cache is smaller than the context.
  const limit = Math.min((model.max_model_len ?? Infinity) - reserve, info.max_req_input_len ?? Infinity);
  return Number.isFinite(limit) ? limit : null;
}

/** A flag of the server decides whether an event repeats all tokens so far, or holds only the new ones. */
class TokenStream {
  private readonly seenIds: unknown[] = [];
  /** The first event with tokens reads the same either way. The next one settles it. */
  private cumulative: boolean | undefined;

  newTokens(meta: Meta): TokenBatch<unknown> {
    const entries = meta.output_token_logprobs ?? [];
    const seen = this.seenIds.length;
    const total = meta.completion_tokens ?? Number.NaN;
    const isDelta = entries.length === total - seen;
    if (seen > 0) this.cumulative ??= !isDelta;
    const cumulative = this.cumulative ?? true;
    // A cumulative list can run ahead of its count, since it goes on growing while the event waits to be sent.
    if (!(cumulative ? total >= seen && entries.length >= total : isDelta))
      throw new Error(`it counted ${total} sampled tokens, but sent ${entries.length} logprobs after ${seen}`);
    if (cumulative && this.seenIds.some((id, at) => id !== entries[at]?.[1]))
      throw new Error("it changed tokens that it had sent");

    const fresh = cumulative ? entries.slice(seen, total) : entries;
    for (const [, id] of fresh) this.seenIds.push(id);
    return { ids: this.seenIds.slice(seen), logprobs: fresh.map(([logprob]) => logprob) };
  }
}

async function readEvents(
  events: AsyncIterable<{ meta_info: Meta }>,
  { promptIds }: EngineRequest,
  sink: Pick<TokenSink, "push">,
  onCacheHit?: (cachedTokens: number) => Promise<void>,
): Promise<FinishReason> {
  const stream = new TokenStream();
  let reported: string | undefined;
  for await (const { meta_info: meta } of events) {
    const finish = meta.finish_reason;
    // An abort's event has no reliable counts.
    if (finish?.type === "abort") {
      const message = `it aborted: ${finish.message}`;
      throw finish.status_code ? failureWith(finish.status_code, message) : new EngineAborted(message);
    }
    // We send no stop strings. This is how it reports an invalid id, which it has overwritten with the end token.
    if (typeof finish?.matched === "string") throw new Error(`it stopped with "${finish.matched}"`);
    checkPromptCount(meta.prompt_tokens ?? 0, promptIds.length);
    if (meta.cached_tokens) await onCacheHit?.(meta.cached_tokens);
    sink.push(stream.newTokens(meta));
    reported ??= finish?.type;
  }
  return finishReasonOf(reported);
}

function settingsFor({ model }: Server, { sampling, stopIds, schema, cacheSalt }: EngineRequest, info: Info): object {
  const { temperature, top_p, top_k, max_tokens } = sampling;
  // A seed moves top-k and top-p to a slower sampler.
  const isSeeded = !(seedsItself(info) && (top_p < 1 || top_k > 0));
  return {
    sampling_params: {
      temperature,
      top_p,
      top_k: top_k || -1,
      max_new_tokens: max_tokens,
      ...NO_PENALTIES,
      ...(isSeeded && { sampling_seed: freshSeed() }),
      stop_token_ids: stopIds,
      json_schema: schema && JSON.stringify(schema),
      skip_special_tokens: false,
      no_stop_trim: true,
      stream_interval: TOKENS_PER_EVENT,
    },
    // The route takes no model's name, and would sample from an adapter's base.
    ...(model.parent && { lora_path: model.id }),
    // Its router and its older releases know only the second.
    ...(cacheSalt && { cache_salt: cacheSalt, extra_key: cacheSalt }),
    return_logprob: true,
    stream: true,
  };
}

export function format(options: ServerOptions): WireFormat {
  let info: Info = {};
  const proof = new SaltProof();
  const renaming = new Renaming();

  function events(
    server: Server,
    request: EngineRequest,
    signal: AbortSignal,
    sink?: TokenSink,
  ): AsyncIterable<{ meta_info: Meta }> {
    const body = server.http.bodyWithPrompt(settingsFor(server, request, info), "input_ids", request, sink);
    return server.http.stream("/generate", body, eventSchema, signal);
  }

  /** Samples one token, to learn how much of the prompt was cached. */
  async function cachedTokens(server: Server, request: EngineRequest): Promise<number> {
    const trial = { ...request, sessionId: "", schema: undefined, sampling: { ...request.sampling, max_tokens: 1 } };
    let cached = 0;
    const note = async (count: number): Promise<void> => {
      cached = count;
    };
    // Other calls wait for it too, so no call's own signal ends it.
    const sent = events(server, trial, AbortSignal.timeout(Math.ceil(options.timeoutMs)));
    await readEvents(sent, trial, { push: () => undefined }, note);
    return cached;
  }

  return {
    async usableLength(server, signal) {
      info = await readInfo(server.http, signal);
      renaming.noteProcess(server, info);
      return usableLength(server, info);
    },
    logprobsMode: ({ temperature }) => (temperature < GREEDY_BELOW ? "raw_logprobs" : "tempered_logprobs"),
    saltsCache: () => true,
    takesSchema: () => true,
    ignoresModelName: true,
    isRenamed: (...args) => renaming.explains(...args),
    tokenizeBody: (prompt) => ({ prompt, add_special_tokens: false }),
    generate(server, request, sink, signal) {
      const { cacheSalt: salt } = request;
      const cachedUnder = (cacheSalt: string): Promise<number> => cachedTokens(server, { ...request, cacheSalt });
      const onCacheHit = salt ? () => proof.require(salt, cachedUnder, signal) : undefined;
      return readEvents(events(server, request, signal, sink), request, sink, onCacheHit);
    },
  };
}
