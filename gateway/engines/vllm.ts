// vLLM's `/v1/completions`, with token ids in both directions.
import { z } from "zod";
import type { ServerEngine } from "./engine.js";
import { bodyWithPrompt, connectWith, type ServerOptions, saltField, type WireFormat } from "./server.js";
import { withoutTopLogprobs } from "./unread-logprobs.js";
import { readEvents, STREAMED, samplingParams, usageSchema, VLLM } from "./vllm-events.js";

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

const format: WireFormat = {
  ...VLLM,
  generate({ http, model }, request, sink, signal) {
    const settings = {
      model: model.id,
      ...samplingParams(request),
      logprobs: 0,
      return_token_ids: true,
      ...saltField(request),
      ...STREAMED,
    };
    const body = bodyWithPrompt(settings, "prompt", request, sink);
    return readEvents(
      http.stream("/v1/completions", body, eventSchema, signal, { trim: withoutTopLogprobs }),
      request,
      sink,
    );
  },
};

export function connectVllm(options: ServerOptions, cancel?: AbortSignal): Promise<ServerEngine> {
  return connectWith(format, options, cancel);
}
