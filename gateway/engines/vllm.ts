// vLLM's `/v1/completions`, with token ids in both directions, and what its other route shares with it.
import { z } from "zod";
import { randomId } from "../../common/digest.js";
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import { AbortById } from "./abort-by-id.js";
import { type EngineRequest, freshSeed, type TokenSink } from "./engine.js";
import type { ServerHttp, UsualEvents } from "./http.js";
import { npyRoutes, uncheckedList, weightVersionsSchema } from "./reply-fields.js";
import { isLogprob } from "./sample.js";
import {
  checkPromptCount,
  finishReasonOf,
  lostRoutes,
  NO_PENALTIES,
  type ServerOptions,
  type WireFormat,
} from "./server.js";

export const VLLM: Omit<WireFormat, "generate"> = {
  // It is a flag of the server, which the API does not reveal.
  logprobsMode: () => "unknown",
  saltsCache: () => true,
  takesSchema: () => true,
  givesRoutes: () => true,
  tokenizeBody: (prompt) => ({ prompt, add_special_tokens: false }),
  // No other route tells this outside development mode. It lists the ranks that this server can reach, and no others.
  async countRanks(http, signal) {
    const gauges = (await http.metrics(signal)).matchAll(/^vllm:num_requests_running\{.*\bengine="(\d+)"/gm);
    return new Set(Array.from(gauges, ([, engine]) => engine)).size;
  },
};

export const rankHeader = ({ rank }: EngineRequest): Record<string, string> =>
  rank === undefined ? {} : { "x-data-parallel-rank": String(rank) };

export const STREAMED = {
  stream: true,
  // With a count on every event, a lost one is noticed even in a stream that never ends.
  stream_options: { include_usage: true, continuous_usage_stats: true },
};

export function samplingParams({ sampling, stopIds, schema }: EngineRequest): object {
  return {
    stop_token_ids: stopIds,
    skip_special_tokens: false,
    structured_outputs: schema && { json: schema },
    ...sampling,
    ...NO_PENALTIES,
    seed: freshSeed(),
  };
}

export const usageSchema = z.object({ prompt_tokens: z.int(), completion_tokens: z.int().nullish() }).nullish();

/** What a choice has on both routes. The last two come only with the first. */
export const endingSchema = z.object({
  finish_reason: z.string().nullish(),
  weight_versions: weightVersionsSchema,
  routed_experts: z.string().nullish(),
});

interface VllmEvent {
  readonly choices: readonly (z.output<typeof endingSchema> & { readonly batch: TokenBatch<unknown> })[];
  readonly echo: readonly number[] | null | undefined;
  readonly imagePlaces?: readonly { readonly offset: number; readonly length: number }[] | undefined;
  readonly usage?: z.output<typeof usageSchema>;
}

function isTokenEvent({ choices: [choice, ...others], echo, usage }: VllmEvent): boolean {
  if (!choice || others.length > 0 || echo || !usage?.completion_tokens) return false;
  const { batch, finish_reason: reason, weight_versions: versions, routed_experts: routes } = choice;
  return batch.ids.length === 1 && batch.logprobs.length === 1 && !reason && !versions && !routes;
}

export async function readEvents(
  stream: AsyncIterable<readonly string[]>,
  parse: (text: string) => VllmEvent,
  { promptIds, images, routesFrom, sampling }: EngineRequest,
  sink: TokenSink,
  usual?: UsualEvents,
): Promise<FinishReason> {
  let reported: string | null | undefined;
  let received = 0;
  let awaitsEcho = images !== undefined;
  const read = ({ choices, echo, imagePlaces, usage }: VllmEvent): void => {
    received += choices.reduce((sum, { batch }) => sum + batch.ids.length, 0);
    if (awaitsEcho) {
      if (!echo && received > 0)
        throw new Error(
          "it did not say which ids it expanded the images to, so it may have dropped them; upgrade vLLM, or give --images placeholder",
        );
      // For Inkling it expands the id before ours, which gives the ids of a longer image.
      if (imagePlaces?.some(({ offset, length }, at) => offset + length < (images?.spans[at]?.end ?? 0)))
        throw new Error("it expanded another id than the model's image token; --images placeholder does without them");
      if (echo) sink.noteExpandedPrompt(echo);
      awaitsEcho = !echo;
    } else if (echo && (echo.length !== promptIds.length || echo.some((id, at) => id !== promptIds[at])))
      throw new Error("it echoed a prompt that differs from the one sent");
    if (usage && !awaitsEcho) checkPromptCount(usage.prompt_tokens, promptIds.length);
    if (usage && (usage.completion_tokens ?? received) !== received)
      throw new Error(`it counted ${usage.completion_tokens} sampled tokens, but sent ${received}`);
    for (const { batch, finish_reason: reason, weight_versions: versions, routed_experts: routes } of choices) {
      sink.push(batch);
      reported ??= reason;
      if (versions) sink.noteVersions(versions);
      if (routesFrom === undefined) continue;
      if (routes) sink.noteRoutes(npyRoutes(routes));
      else if (reason === "abort" && received > 0) throw lostRoutes();
    }
  };
  /** Gives how many of the events it took, as one batch. It leaves to `read` any that could be refused. */
  const readUsual = (events: readonly string[], from: number): number => {
    const batch = { ids: [] as number[], logprobs: [] as number[] };
    for (let at = from; at < events.length && !awaitsEcho; at++) {
      const event = usual?.match(events[at] as string);
      if (event?.promptTokens !== promptIds.length || event.sampledTokens !== received + 1) break;
      if (!isLogprob(event.logprob) || received >= sampling.max_tokens) break;
      received++;
      batch.ids.push(event.id);
      batch.logprobs.push(event.logprob);
    }
    if (batch.ids.length > 0) sink.push(batch);
    return batch.ids.length;
  };
  for await (const events of stream)
    for (let at = readUsual(events, 0); at < events.length; at += 1 + readUsual(events, at + 1)) {
      const event = parse(events[at] as string);
      if (usual && isTokenEvent(event)) usual.learn(events[at] as string);
      read(event);
    }
  return finishReasonOf(reported);
}

/** Its own id for a request is ours, wrapped in a way that depends on the route. */
export const aborter =
  (http: ServerHttp, ownId: string, headers?: Record<string, string>) =>
  (signal: AbortSignal): Promise<void> => {
    const abortAt = (route: string): Promise<void> => http.tell(route, { request_ids: [ownId] }, signal, headers);
    // The second is served in development mode, and is all that older releases have.
    return abortAt("/inference/v1/abort_requests").catch(() => abortAt("/abort_requests"));
  };

export const ABORT_REMEDY = "start vLLM with --enable-scale-out";

const choiceSchema = endingSchema
  .extend({
    text: z.string().nullish(),
    token_ids: uncheckedList().nullish(),
    prompt_token_ids: z.array(z.number()).nullish(),
    logprobs: z.object({ token_logprobs: uncheckedList() }).nullish(),
  })
  .refine(({ text, token_ids }) => !text || token_ids, "text with no token ids; it must support return_token_ids")
  .transform((choice) => ({
    ...choice,
    batch: { ids: choice.token_ids ?? [], logprobs: choice.logprobs?.token_logprobs ?? [] },
  }));
const eventSchema = z
  .object({ choices: z.array(choiceSchema), usage: usageSchema })
  .transform(({ choices, usage }) => ({ choices, usage, echo: choices[0]?.prompt_token_ids }));

export function format({ fastPaths }: ServerOptions): WireFormat {
  const usual = fastPaths?.usualEvents?.();
  const aborts = new AbortById(ABORT_REMEDY);
  return {
    ...VLLM,
    generate({ http, model }, request, sink, signal) {
      const { routesFrom } = request;
      const id = randomId();
      const settings = {
        model: model.id,
        ...samplingParams(request),
        logprobs: 0,
        return_token_ids: true,
        return_weight_versions: true,
        cache_salt: request.cacheSalt || undefined,
        // This route's streams never have the routes.
        ...(routesFrom === undefined ? STREAMED : { routed_experts_prompt_start: routesFrom }),
      };
      // The header wins over an id in the body, and a proxy makes one up if there is none.
      const headers = { "x-request-id": id, ...rankHeader(request) };
      return aborts.during(request, aborter(http, `cmpl-${id}-0`), () => {
        const body = http.bodyWithPrompt(settings, "prompt", request, sink);
        const parse = (text: string): VllmEvent => http.parse(text, eventSchema);
        return readEvents(http.stream("/v1/completions", body, signal, headers), parse, request, sink, usual);
      });
    },
  };
}
