// vLLM's `/v1/completions`, with token ids in both directions, and what its other route shares with it.
import { z } from "zod";
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import { type EngineRequest, freshSeed, type TokenSink } from "./engine.js";
import { checkPromptCount, finishReasonOf, NO_PENALTIES, type WireFormat } from "./server.js";

export const VLLM: Pick<WireFormat, "logprobsMode" | "saltsCache" | "takesSchema" | "tokenizeBody"> = {
  // It is a flag of the server, which the API does not reveal.
  logprobsMode: () => "unknown",
  saltsCache: () => true,
  takesSchema: () => true,
  tokenizeBody: (prompt) => ({ prompt, add_special_tokens: false }),
};

export const requestFields = ({ cacheSalt }: EngineRequest): object => ({
  stream: true,
  // With a count on every event, a lost one is noticed even in a stream that never ends.
  stream_options: { include_usage: true, continuous_usage_stats: true },
  cache_salt: cacheSalt || undefined,
});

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

interface VllmEvent {
  readonly choices: readonly {
    readonly batch: TokenBatch<unknown>;
    readonly echo: readonly number[] | null | undefined;
    readonly finishReason: string | null | undefined;
  }[];
  readonly usage?: z.output<typeof usageSchema>;
}

export async function readEvents(
  events: AsyncIterable<VllmEvent>,
  { promptIds }: EngineRequest,
  sink: TokenSink,
): Promise<FinishReason> {
  let reported: string | null | undefined;
  let received = 0;
  for await (const { choices, usage } of events) {
    received += choices.reduce((sum, { batch }) => sum + batch.ids.length, 0);
    if (usage) checkPromptCount(usage.prompt_tokens, promptIds.length);
    if (usage && (usage.completion_tokens ?? received) !== received)
      throw new Error(`it counted ${usage.completion_tokens} sampled tokens, but sent ${received}`);
    for (const { batch, echo, finishReason } of choices) {
      if (echo && (echo.length !== promptIds.length || echo.some((id, at) => id !== promptIds[at])))
        throw new Error("it echoed a prompt that differs from the one sent");
      sink.push(batch);
      reported ??= finishReason;
    }
  }
  return finishReasonOf(reported);
}

/** The sink checks the values. */
const uncheckedList = z.custom<unknown[]>(Array.isArray, "expected a list");
const choiceSchema = z
  .object({
    text: z.string().nullish(),
    token_ids: uncheckedList.nullish(),
    prompt_token_ids: z.array(z.number()).nullish(),
    logprobs: z.object({ token_logprobs: uncheckedList }).nullish(),
    finish_reason: z.string().nullish(),
  })
  .refine(({ text, token_ids }) => !text || token_ids, "text with no token ids; it must support return_token_ids")
  .transform((choice) => ({
    batch: { ids: choice.token_ids ?? [], logprobs: choice.logprobs?.token_logprobs ?? [] },
    echo: choice.prompt_token_ids,
    finishReason: choice.finish_reason,
  }));
const eventSchema = z.object({ choices: z.array(choiceSchema), usage: usageSchema });

export const format = (): WireFormat => ({
  ...VLLM,
  generate({ http, model }, request, sink, signal) {
    const settings = {
      model: model.id,
      ...samplingParams(request),
      logprobs: 0,
      return_token_ids: true,
      ...requestFields(request),
    };
    const body = http.bodyWithPrompt(settings, "prompt", request, sink);
    return readEvents(http.stream("/v1/completions", body, eventSchema, signal), request, sink);
  },
});
