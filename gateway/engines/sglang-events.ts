// Reads the stream of SGLang's `/generate`.
import { z } from "zod";
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import { EngineAborted, type EngineRequest, type TokenSink } from "./engine.js";
import { failureWith } from "./http.js";
import { bareRoutes, uncheckedList, weightVersionsSchema } from "./reply-fields.js";
import { checkPromptCount, finishReasonOf, lostRoutes } from "./server.js";

export const eventSchema = z.object({
  prompt_token_ids: uncheckedList<number>().nullish(),
  meta_info: z.object({
    prompt_tokens: z.int().optional(),
    cached_tokens: z.int().nullish(),
    /** A running total, in both kinds of stream. */
    completion_tokens: z.int().optional(),
    /** Each is `[logprob, id, text]`. */
    output_token_logprobs: z.array(z.array(z.unknown())).nullish(),
    num_retractions: z.int().nullish(),
    weight_versions: weightVersionsSchema,
    routed_experts: z.string().nullish(),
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
export type SglangEvent = z.output<typeof eventSchema>;
type Meta = SglangEvent["meta_info"];

/** A reply lacks something that its request asked for. */
export class FieldDropped extends Error {}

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

/** A retracted request is read anew, so after an update all its routes are the new weights'. */
const wasRerouted = ({ num_retractions: retractions, weight_versions: versions }: Meta): boolean =>
  Boolean(retractions) && (versions ?? []).some(({ start }) => start > 0);

function noteRoutes(meta: Meta, sink: TokenSink): void {
  if (!meta.routed_experts)
    throw new FieldDropped(
      "it was asked for routed experts and gave none; start it with --enable-return-routed-experts",
    );
  if (wasRerouted(meta)) throw new EngineAborted("it retracted the request for a weight update, and routed it anew");
  sink.noteRoutes(bareRoutes(meta.routed_experts));
}

/** With no sink, nothing is kept. */
export async function readEvents(
  events: AsyncIterable<SglangEvent>,
  { promptIds, images, routesFrom }: EngineRequest,
  sink: TokenSink | undefined,
  onCacheHit?: (cachedTokens: number) => Promise<void>,
): Promise<FinishReason> {
  const stream = new TokenStream();
  let reported: string | undefined;
  let awaitsEcho = images !== undefined;
  for await (const { meta_info: meta, prompt_token_ids: echo } of events) {
    const finish = meta.finish_reason;
    const abortMessage = finish?.type === "abort" && `it aborted: ${finish.message}`;
    if (abortMessage && finish.status_code) throw failureWith(finish.status_code, abortMessage);
    // Only a request that was running has routes. For one that was queued or retracted, even the counts are unreliable.
    if (abortMessage && !meta.routed_experts) {
      if (routesFrom !== undefined && meta.prompt_tokens) throw lostRoutes();
      if (meta.weight_versions) sink?.noteVersions(meta.weight_versions);
      throw new EngineAborted(abortMessage);
    }
    // We send no stop strings. This is how it reports an invalid id, which it has overwritten with the end token.
    if (typeof finish?.matched === "string") throw new Error(`it stopped with "${finish.matched}"`);
    if (awaitsEcho) {
      if (!echo)
        throw new FieldDropped(
          "it did not say which ids it expanded the images to; upgrade SGLang, or give --images placeholder",
        );
      sink?.noteExpandedPrompt(echo);
      awaitsEcho = false;
    }
    checkPromptCount(meta.prompt_tokens ?? 0, promptIds.length);
    if (meta.cached_tokens) await onCacheHit?.(meta.cached_tokens);
    const batch = stream.newTokens(meta);
    sink?.push(batch);
    reported ??= finish?.type;
    if (!finish || !sink) continue;
    if (meta.weight_versions) sink.noteVersions(meta.weight_versions);
    if (routesFrom !== undefined) noteRoutes(meta, sink);
  }
  return finishReasonOf(reported);
}
