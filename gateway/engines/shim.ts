// The Python package's `EngineServer`, which stands in front of a trainer's own `generate` call.
import { z } from "zod";
import { versionSchema } from "../../common/api.js";
import { bytesSchema } from "../../common/bytes.js";
import { randomId } from "../../common/digest.js";
import { freshSeed } from "./engine.js";
import { unexpandedIds } from "./prompt-images.js";
import { checkPromptCount, finishReasonOf, type WireFormat } from "./server.js";

const routesSchema = z
  .object({ dtype: z.enum(["uint8", "uint16"]), shape: z.array(z.int()), data: bytesSchema })
  // The copy is aligned, as a slice of Node's pool need not be.
  .transform(({ dtype, shape, data }) => ({
    shape,
    experts: dtype === "uint8" ? data : new Uint16Array(new Uint8Array(data).buffer),
  }));

const replySchema = z.object({
  ids: z.array(z.unknown()),
  logprobs: z.array(z.unknown()),
  finish_reason: z.string(),
  prompt_tokens: z.int(),
  version: versionSchema.nullable().optional(),
  replica: z.string().optional(),
  prompt_ids: z.array(z.int()).optional(),
  routed_experts: routesSchema.optional(),
});

export const format = (): WireFormat => ({
  // Greedy sampling divides by nothing.
  logprobsMode: ({ temperature }, { logprobs_mode: mode = "unknown" }) =>
    mode === "tempered_logprobs" && temperature === 0 ? "raw_logprobs" : mode,
  saltsCache: (model) => model.salts_cache ?? false,
  takesSchema: (model) => model.takes_schema ?? false,
  takesImages: (model) => model.takes_images ?? false,
  givesRoutes: (model) => model.gives_routes ?? false,
  tokenizeBody: (prompt) => ({ prompt }),
  repliesWhole: true,
  async generate({ http }, request, sink, signal) {
    const { sessionId, sampling, stopIds, schema, images, cacheSalt = null, interrupt } = request;
    const call = { call_id: randomId() };
    const settings = {
      ...call,
      session_id: sessionId,
      ...sampling,
      seed: freshSeed(),
      stop_ids: stopIds,
      cache_salt: cacheSalt,
      json_schema: schema,
      routes_from: request.routesFrom,
      images: images?.spans.map(({ image }) => image.bytes.toString("base64")),
    };
    const promptIds = images ? Uint32Array.from(unexpandedIds(request)) : request.promptIds;
    const body = http.bodyWithPrompt(settings, "prompt_ids", { sessionId, promptIds }, images ? undefined : sink);
    // If this does not arrive, the pause waits for the whole reply.
    const hurry = (): void => void http.lookUp("/interrupt", z.unknown(), signal, call).catch(() => undefined);
    interrupt?.addEventListener("abort", hurry);
    const reply = await http
      .post("/generate", body, replySchema, signal)
      .finally(() => interrupt?.removeEventListener("abort", hurry));
    const { ids, logprobs, version, replica } = reply;
    if (reply.prompt_ids) sink.noteExpandedPrompt(reply.prompt_ids);
    else if (images && ids.length > 0) throw new Error("it did not say which ids it expanded the images to");
    else checkPromptCount(reply.prompt_tokens, promptIds.length);
    sink.push({ ids, logprobs, version, replica });
    if (reply.routed_experts) sink.noteRoutes(reply.routed_experts);
    return finishReasonOf(reply.finish_reason);
  },
});
