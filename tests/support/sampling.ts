import { onTestFinished } from "vitest";
import { CONNECT } from "../../gateway/engines/connect.js";
import { sample } from "../../gateway/engines/sample.js";
import { END } from "./model.js";
import { promptFor } from "./servers.js";

export const PROMPT = promptFor("go");

export async function connectTo({ kind, url }, options) {
  const engine = await CONNECT[kind]({ url, timeoutMs: 60_000, logprobsMode: "unknown", ...options });
  onTestFinished(() => engine.close());
  return engine;
}

/** One generation, checked as the recorder's are. */
export const sampleOn = (
  engine,
  {
    sessionId = "s",
    prompt = PROMPT,
    stopIds = [END],
    onId = () => true,
    signal = new AbortController().signal,
    ...sampling
  } = {},
) =>
  sample(
    engine,
    {
      sessionId,
      promptIds: Uint32Array.from(prompt),
      stopIds,
      sampling: { temperature: 1, top_p: 1, top_k: -1, max_tokens: 500, ...sampling },
    },
    { take: () => true, onId },
    signal,
  );
