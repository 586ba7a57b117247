// SGLang's `/generate`.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { SharedWork } from "../../common/async.js";
import { randomId } from "../../common/digest.js";
import { displayUrl } from "../../common/http/url.js";
import { AbortById } from "./abort-by-id.js";
import { type EngineRequest, freshSeed, type TokenSink } from "./engine.js";
import { nullIfNoRoute, type ServerHttp } from "./http.js";
import { imageDataUrls } from "./prompt-images.js";
import { NO_PENALTIES, type Server, type ServerOptions, type WireFormat } from "./server.js";
import { eventSchema, FieldDropped, readEvents, type SglangEvent } from "./sglang-events.js";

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
  /** One for each data-parallel rank that is running. */
  internal_states: z.array(z.unknown()).nullish().catch(null),
  /** How long each phase of its start took, which no two processes share. */
  startup_time: z.unknown().optional(),
});
type Info = z.output<typeof infoSchema>;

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

const workersSchema = z.object({ workers: z.array(z.object({ url: z.url() })).min(1) });

/** A router passes on only the fields that it knows, so no flag or release of its workers would help. */
async function blameRouter(http: ServerHttp, dropped: FieldDropped, signal: AbortSignal): Promise<never> {
  const listed = await http.lookUp("/workers", workersSchema, signal).catch(() => null);
  if (!listed) throw dropped;
  const urls = listed.workers.map(({ url }) => displayUrl(url)).join(", ");
  throw new Error(
    `it is SGLang's router, which drops the fields for routed experts and images; give --engine the workers' own URLs: ${urls}`,
  );
}

function settingsFor({ model }: Server, request: EngineRequest, info: Info): object {
  const { sampling, stopIds, schema, cacheSalt, images, routesFrom } = request;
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
    ...(images && { image_data: imageDataUrls(request), return_prompt_token_ids: true }),
    ...(routesFrom !== undefined && { return_routed_experts: true, routed_experts_start_len: routesFrom }),
    routed_dp_rank: request.rank,
    return_logprob: true,
    stream: true,
  };
}

export function format(options: ServerOptions): WireFormat {
  let info: Info = {};
  const proof = new SaltProof();
  const renaming = new Renaming();
  const aborts = new AbortById("give --engine the workers' own URLs, and not a router's");

  async function* events(
    server: Server,
    request: EngineRequest,
    signal: AbortSignal,
    sink?: TokenSink,
    rid?: string,
  ): AsyncIterable<SglangEvent> {
    const body = server.http.bodyWithPrompt({ rid, ...settingsFor(server, request, info) }, "input_ids", request, sink);
    for await (const texts of server.http.stream("/generate", body, signal))
      for (const text of texts) yield server.http.parse(text, eventSchema);
  }

  /** Samples one token, to learn how much of the prompt was cached. */
  async function cachedTokens(server: Server, request: EngineRequest): Promise<number> {
    const sampling = { ...request.sampling, max_tokens: 1 };
    const trial = { ...request, sessionId: "", schema: undefined, routesFrom: undefined, sampling };
    let cached = 0;
    const note = async (count: number): Promise<void> => {
      cached = count;
    };
    // Other calls wait for it too, so no call's own signal ends it.
    const sent = events(server, trial, AbortSignal.timeout(Math.ceil(options.timeoutMs)));
    await readEvents(sent, trial, undefined, note);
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
    takesImages: () => true,
    givesRoutes: () => true,
    ignoresModelName: true,
    countRanks: async (http, signal) => (await readInfo(http, signal)).internal_states?.length ?? 1,
    isRenamed: (...args) => renaming.explains(...args),
    tokenizeBody: (prompt) => ({ prompt, add_special_tokens: false }),
    generate(server, request, sink, signal) {
      const { cacheSalt: salt } = request;
      const cachedUnder = (cacheSalt: string): Promise<number> => cachedTokens(server, { ...request, cacheSalt });
      const onCacheHit = salt ? () => proof.require(salt, cachedUnder, signal) : undefined;
      // An abort ends every request whose id starts with the one given. Ours are all of one length.
      const rid = randomId();
      return aborts
        .during(
          request,
          (ended) => server.http.tell("/abort_request", { rid }, ended),
          () => readEvents(events(server, request, signal, sink, rid), request, sink, onCacheHit),
        )
        .catch((error: unknown) => {
          if (error instanceof FieldDropped) return blameRouter(server.http, error, signal);
          throw error;
        });
    },
  };
}
