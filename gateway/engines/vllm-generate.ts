// vLLM's `/inference/v1/generate`, which has no text in either direction.
import { z } from "zod";
import type { WireFormat } from "./server.js";
import { readEvents, requestFields, samplingParams, usageSchema, VLLM } from "./vllm.js";

/** An entry names its token by `token_id`, or in older releases as `token_id:N`. */
const entrySchema = z
  .object({ token_id: z.number().optional(), token: z.string().optional(), logprob: z.unknown() })
  .transform(({ token_id, token, logprob }) => ({ id: token_id ?? Number(token?.replace("token_id:", "")), logprob }));

const choiceSchema = z
  .object({
    token_ids: z.array(z.unknown()).nullish(),
    logprobs: z.object({ content: z.array(entrySchema).nullish() }).nullish(),
    finish_reason: z.string().nullish(),
  })
  .transform(({ token_ids, logprobs, finish_reason }) => ({
    ids: token_ids ?? [],
    entries: logprobs?.content ?? [],
    finishReason: finish_reason,
  }))
  .refine(({ ids, entries }) => entries.every(({ id }, at) => id === ids[at]), "a logprob is for another token")
  .transform(({ ids, entries, finishReason }) => ({
    batch: { ids, logprobs: entries.map(({ logprob }) => logprob) },
    echo: null,
    finishReason,
  }));
const eventSchema = z.object({ choices: z.array(choiceSchema), usage: usageSchema });

export const format = (): WireFormat => ({
  ...VLLM,
  generate({ http, model }, request, sink, signal) {
    // Older releases read `logprobs: 0` as none.
    const settings = {
      model: model.id,
      sampling_params: { ...samplingParams(request), logprobs: 1 },
      // Or a server with a reasoning parser can wait for that end before it applies the grammar.
      reasoning_ended: request.schema && true,
      ...requestFields(request),
    };
    const body = http.bodyWithPrompt(settings, "token_ids", request, sink);
    // A router in front of several servers keeps a session on one of them by this.
    const headers = { "x-session-id": request.sessionId };
    return readEvents(http.stream("/inference/v1/generate", body, eventSchema, signal, headers), request, sink);
  },
});
