import { onTestFinished } from "vitest";
import { connectEngine } from "../../gateway/engines/kinds.js";
import { Sample } from "../../gateway/engines/sample.js";
import { END } from "./model.js";
import { promptFor } from "./servers.js";

export const PROMPT = promptFor("go");

export async function connectTo({ kind, url }, options) {
  const engine = await connectEngine(kind, { url, timeoutMs: 60_000, logprobsMode: "unknown", ...options });
  onTestFinished(() => engine.close());
  return engine;
}

/** One generation, checked as the recorder's are. `onId` ends it by giving false. */
export async function sampleOn(
  engine,
  {
    sessionId = "s",
    prompt = PROMPT,
    stopIds = [END],
    cacheSalt = null,
    onId = () => true,
    signal = new AbortController().signal,
    ...values
  } = {},
) {
  const sampling = { temperature: 1, top_p: 1, top_k: -1, max_tokens: 500, ...values };
  const request = { sessionId, promptIds: Uint32Array.from(prompt), stopIds, cacheSalt, sampling };
  const sample = new (class extends Sample {
    push(batch) {
      this.check(batch);
      for (const [at, id] of batch.ids.entries()) if (!onId(id)) this.cut(batch, at + 1, "stop");
      this.keep(batch, batch.ids.length);
    }
  })(request);
  const { sampled, ...result } = await sample.resultOf(engine.generate(request, sample, signal), signal);
  return { ...result, ids: [...sampled.ids], logprobs: [...sampled.logprobs] };
}
