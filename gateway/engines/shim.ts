// The Python package's `EngineServer`, which stands in front of a trainer's own `generate` call.
import { z } from "zod";
import { versionSchema } from "../../common/api.js";
import { randomId } from "../../common/digest.js";
import { freshSeed } from "./engine.js";
import { checkPromptCount, finishReasonOf, type WireFormat } from "./server.js";

const replySchema = z.object({
  ids: z.array(z.unknown()),
  logprobs: z.array(z.unknown()),
  finish_reason: z.string(),
  prompt_tokens: z.int(),
  version: versionSchema.nullable().optional(),
});

export const format = (): WireFormat => ({
  // Greedy sampling divides by nothing.
  logprobsMode: ({ temperature }, { logprobs_mode: mode = "unknown" }) =>
    mode === "tempered_logprobs" && temperature === 0 ? "raw_logprobs" : mode,
  saltsCache: (model) => model.salts_cache ?? false,
  takesSchema: (model) => model.takes_schema ?? false,
  tokenizeBody: (prompt) => ({ prompt }),
  repliesWhole: true,
  async generate({ http }, request, sink, signal) {
    const { sessionId, promptIds, sampling, stopIds, schema, cacheSalt = null, interrupt } = request;
    const call = { call_id: randomId() };
    const settings = {
      ...call,
      session_id: sessionId,
      ...sampling,
      seed: freshSeed(),
      stop_ids: stopIds,
      cache_salt: cacheSalt,
      json_schema: schema,
    };
    const body = http.bodyWithPrompt(settings, "prompt_ids", { sessionId, promptIds }, sink);
    // If this does not arrive, the pause waits for the whole reply.
    const hurry = (): void => void http.lookUp("/interrupt", z.unknown(), signal, call).catch(() => undefined);
    interrupt?.addEventListener("abort", hurry);
    const reply = await http
      .post("/generate", body, replySchema, signal)
      .finally(() => interrupt?.removeEventListener("abort", hurry));
    checkPromptCount(reply.prompt_tokens, promptIds.length);
    sink.push({ ids: reply.ids, logprobs: reply.logprobs, version: reply.version });
    return finishReasonOf(reply.finish_reason);
  },
});
