// A fast path for vLLM's stream. Nearly every event is one token in the same frame as the last, so it is matched against
// that frame, and not parsed.
import { isRecord } from "../../common/json.js";
import type { UsualEvents } from "../engines/http.js";
import { anyOf } from "../model/tokenizer.js";

const STRING = String.raw`"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){0,1000}"`;
const NUMBER = String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?`;
const COUNT = String.raw`0|[1-9]\d{0,8}`;

/** By their paths. All else must stay as it was in the event that the frame was learnt from. */
const VARYING: ReadonlyMap<string, string> = new Map([
  ["id", STRING],
  ["created", NUMBER],
  ["choices.0.text", STRING],
  ["choices.0.token_ids", String.raw`\[(?<id>${COUNT})\]`],
  ["choices.0.logprobs.token_logprobs", String.raw`\[(?<logprob>${NUMBER})\]`],
  ["choices.0.logprobs.text_offset", String.raw`\[${NUMBER}\]`],
  ["choices.0.logprobs.tokens", String.raw`\[${STRING}\]`],
  ["choices.0.logprobs.top_logprobs", String.raw`\[\{${STRING}:${NUMBER}\}\]`],
  ["usage.prompt_tokens", `(?<prompt>${COUNT})`],
  ["usage.completion_tokens", `(?<sampled>${COUNT})`],
  ["usage.total_tokens", NUMBER],
]);
const MOST_CHARS = 2048;
/** Tries since the last match. A server whose events have no one frame is not worth more. */
const MOST_TRIES = 32;

const literal = (value: unknown): string => anyOf([JSON.stringify(value)]);

function frameOf(value: unknown, path: string): string {
  const varying = VARYING.get(path);
  if (varying) return varying;
  // A key with a dot in it could pass for a path.
  const below = (key: string | number): string => (path ? `${path}.` : "") + String(key).replaceAll(".", "..");
  if (Array.isArray(value)) return `\\[${value.map((each, at) => frameOf(each, below(at))).join()}\\]`;
  if (!isRecord(value)) return literal(value);
  return `\\{${Object.entries(value).map(([key, each]) => `${literal(key)}:${frameOf(each, below(key))}`)}\\}`;
}

export function usualEvents(): UsualEvents {
  let frame: RegExp | undefined;
  let tries = 0;
  return {
    match(text) {
      const { id, logprob, prompt, sampled } = frame?.exec(text)?.groups ?? {};
      if (!id || !logprob || !prompt || !sampled) return undefined;
      tries = 0;
      return { id: Number(id), logprob: Number(logprob), promptTokens: Number(prompt), sampledTokens: Number(sampled) };
    },
    learn(text) {
      // One odd event, such as a stream's first, is no reason to give up a frame.
      if (text.length > MOST_CHARS || ++tries > MOST_TRIES || (frame && tries < 3)) return;
      frame = new RegExp(`^${frameOf(JSON.parse(text), "")}$`);
    },
  };
}
