// The Python package's `EngineServer`, which stands in front of a trainer's own `generate` call.
import { z } from "zod";
import { versionSchema } from "../../src/shared/api.js";
import type { ServerEngine } from "./engine.js";
import {
  bodyWithPrompt,
  checkPromptCount,
  connectWith,
  finishReasonOf,
  type ServerOptions,
  type WireFormat,
} from "./server.js";

const replySchema = z.object({
  ids: z.array(z.unknown()),
  logprobs: z.array(z.unknown()),
  finish_reason: z.string(),
  prompt_tokens: z.int(),
  version: versionSchema.nullable().optional(),
});

const format: WireFormat = {
  // Greedy sampling divides by nothing.
  logprobsMode: ({ temperature }, { logprobs_mode: mode = "unknown" }) =>
    mode === "tempered_logprobs" && temperature === 0 ? "raw_logprobs" : mode,
  saltsCache: (model) => model.salts_cache ?? false,
  tokenizeBody: (prompt) => ({ prompt }),
  async generate({ http }, { sessionId, promptIds, sampling, stopIds, cacheSalt = null }, sink, signal) {
    const settings = { session_id: sessionId, ...sampling, stop_ids: stopIds, cache_salt: cacheSalt };
    const body = bodyWithPrompt(settings, "prompt_ids", promptIds, (digest) => sink.onPrompt(digest));
    const reply = await http.post("/generate", body, replySchema, signal);
    checkPromptCount(reply.prompt_tokens, promptIds.length);
    sink.onTokens(reply.ids, reply.logprobs, reply.version);
    return finishReasonOf(reply.finish_reason);
  },
};

export function connectShim(options: ServerOptions, cancel?: AbortSignal): Promise<ServerEngine> {
  return connectWith(format, options, cancel);
}
