// vLLM's `/inference/v1/generate`, which has no text in either direction.
import { z } from "zod";
import { randomId } from "../../common/digest.js";
import { AbortById } from "./abort-by-id.js";
import { imageDataUrls } from "./prompt-images.js";
import { uncheckedList } from "./reply-fields.js";
import type { WireFormat } from "./server.js";
import {
  ABORT_REMEDY,
  aborter,
  endingSchema,
  rankHeader,
  readEvents,
  STREAMED,
  samplingParams,
  usageSchema,
  VLLM,
} from "./vllm.js";

/** An entry names its token by `token_id`, or in older releases as `token_id:N`. */
const entrySchema = z
  .object({ token_id: z.number().optional(), token: z.string().optional(), logprob: z.unknown() })
  .transform(({ token_id, token, logprob }) => ({ id: token_id ?? Number(token?.replace("token_id:", "")), logprob }));

const choiceSchema = endingSchema
  .extend({
    token_ids: z.array(z.unknown()).nullish(),
    logprobs: z.object({ content: z.array(entrySchema).nullish() }).nullish(),
  })
  .refine(
    ({ token_ids, logprobs }) => logprobs?.content?.every(({ id }, at) => id === token_ids?.[at]) ?? true,
    "a logprob is for another token",
  )
  .transform((choice) => ({
    ...choice,
    batch: { ids: choice.token_ids ?? [], logprobs: choice.logprobs?.content?.map(({ logprob }) => logprob) ?? [] },
  }));
const eventSchema = z
  .object({
    choices: z.array(choiceSchema),
    prompt_token_ids: uncheckedList<number>().nullish(),
    mm_placeholders: z.object({ image: z.array(z.object({ offset: z.int(), length: z.int() })).optional() }).nullish(),
    usage: usageSchema,
  })
  .transform(({ choices, prompt_token_ids: echo, mm_placeholders, usage }) => ({
    choices,
    echo,
    usage,
    imagePlaces: mm_placeholders?.image,
  }));

export function format(): WireFormat {
  const aborts = new AbortById(ABORT_REMEDY);
  return {
    ...VLLM,
    takesImages: () => true,
    generate({ http, model }, request, sink, signal) {
      const id = randomId();
      const settings = {
        model: model.id,
        // Older releases read `logprobs: 0` as none.
        sampling_params: { ...samplingParams(request), logprobs: 1, routed_experts_prompt_start: request.routesFrom },
        // Or a server with a reasoning parser can wait for that end before it applies the grammar.
        reasoning_ended: request.schema && true,
        content_parts: imageDataUrls(request)?.map((url) => ({ type: "image_url", url })),
        return_token_ids: request.images && true,
        cache_salt: request.cacheSalt || undefined,
        ...STREAMED,
      };
      // A router in front of several servers keeps a session on one of them by the first.
      const headers = { "x-session-id": request.sessionId, "x-request-id": id, ...rankHeader(request) };
      return aborts.during(request, aborter(http, `generate-tokens-${id}`, headers), () => {
        const body = http.bodyWithPrompt(settings, "token_ids", request, sink);
        const stream = http.stream("/inference/v1/generate", body, signal, headers);
        return readEvents(stream, (text) => http.parse(text, eventSchema), request, sink);
      });
    },
  };
}
