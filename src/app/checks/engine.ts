// What one engine shows when it is asked.

import type { Sampling } from "../../../common/api.js";
import { randomId } from "../../../common/digest.js";
import { messageOf } from "../../../common/errors.js";
import type { Engine } from "../../../gateway/engines/engine.js";
import { Sample, type SampleResult } from "../../../gateway/engines/sample.js";
import type { Model } from "../../../gateway/model/model.js";
import { chooseContextLength } from "../../../gateway/policy/token-policy.js";
import { type Finding, findingsOf } from "./finding.js";

const MIXED_TEXT = "It's 1234567 naïve 日本語 🙂\n\n\tdef f(x):  return x**2";
const TRIAL_TOKENS = 24;
/** A token that truncation has left alone has this logprob or more, once the logprobs follow truncation. */
const CERTAIN = -0.001;
export const NEUTRAL = { temperature: 1, top_p: 1, top_k: -1, max_tokens: TRIAL_TOKENS };

export const promptText = ({ template }: Model, content: string): string =>
  template.render({ messages: [{ role: "user", content }], tools: [], templateArgs: {} }, new Date());

const ofTokenizer = findingsOf("Tokenizer");

/** Null if the engine has no route to tokenize. Rejects if that route fails. */
export async function compareTokenizer(model: Model, engine: Engine, cancel: AbortSignal): Promise<Finding | null> {
  const { tokenizer, family, stopIds } = model;
  const text = promptText(model, MIXED_TEXT) + family.markers.join("") + tokenizer.decode(stopIds);
  if (!engine.tokenize) return ofTokenizer("ok", "the engine is built from the model's own files");
  const theirs = await engine.tokenize(text, cancel);
  if (theirs === null) return null;

  const ours = await tokenizer.encode(text);
  const at = [...Array(Math.max(ours.length, theirs.length)).keys()].find((each) => ours[each] !== theirs[each]);
  if (at === undefined) return ofTokenizer("ok", `the engine gives the same ${ours.length} ids`);
  // The engine is sent ids, so all that matters is that they mean the same to it.
  const structural = [...stopIds, ...family.markers.map((marker) => tokenizer.addedId(marker))];
  const meaning = (ids: readonly number[]): string =>
    tokenizer.decode(ids).replaceAll(" ", "") + ids.filter((id) => structural.includes(id));
  if (meaning(theirs) === meaning([...ours]))
    return ofTokenizer("note", "the vocabulary is the same, though the engine splits text in another way");
  const near = JSON.stringify(tokenizer.decode(ours.subarray(at, at + 4)));
  return ofTokenizer(
    "failed",
    `at ${near}, the engine has id ${theirs[at] ?? "none"} where --model has ${ours[at] ?? "none"}; does it serve that model?`,
  );
}

export const checkTokenizer = (model: Model, engine: Engine, cancel: AbortSignal): Promise<Finding> =>
  compareTokenizer(model, engine, cancel).then(
    (finding) => finding ?? ofTokenizer("note", "not compared: the engine has no route to tokenize"),
    (error: unknown) => ofTokenizer("warning", `the engine's tokenizer could not be compared: ${messageOf(error)}`),
  );

export function checkContext(model: Model, engine: Engine, asked: number | undefined): Finding {
  const found = findingsOf("Context length");
  try {
    const length = chooseContextLength(model, engine, asked);
    if (!engine.contextLength) return found("warning", `${length} tokens, which the engine does not confirm`);
    return length > (model.maxPositions ?? length)
      ? found("note", `${length} tokens, more than the ${model.maxPositions} that the model's files state`)
      : found("ok", `${length} tokens`);
  } catch (error) {
    return found("failed", messageOf(error));
  }
}

/** Warns where the recorded logprobs are not those of the distribution that a trainer would compute. */
export function checkSampling({ temperature, top_p, top_k }: Sampling, mode: string): Finding[] {
  const found = findingsOf("Sampling");
  const findings: Finding[] = [];
  if (temperature !== 1 && temperature !== 0 && (mode === "raw_logprobs" || mode === "unknown"))
    findings.push(
      found(
        "warning",
        `at temperature ${temperature}, logprobs that are ${mode === "unknown" ? "of an unknown mode may not be" : "raw are not"} those of the sampled distribution; see --logprobs-mode`,
      ),
    );
  if (top_p < 1 || top_k > 0)
    findings.push(found("warning", "top-p and top-k truncate the distribution, which most trainers do not repeat"));
  return findings;
}

function judgeStop({ stopIds, tokenizer }: Model, { sampled: { ids }, finishReason }: SampleResult): Finding {
  const found = findingsOf("Stop tokens");
  const names = stopIds.map((id) => tokenizer.decode([id])).join(" ");
  const stopAt = ids.findIndex((id) => stopIds.includes(id));
  if (stopAt >= 0 && stopAt < ids.length - 1)
    return found("failed", `the engine went on after ${tokenizer.decode(ids.slice(stopAt, stopAt + 1))}`);
  if (stopAt >= 0) return found("ok", `the engine stops at, and returns, one of ${names}`);
  return finishReason === "stop"
    ? found("failed", `the engine stopped without returning one of ${names}`)
    : found("note", `${names}; the model wrote none in ${TRIAL_TOKENS} tokens, so the engine's stop was not seen`);
}

/** With one candidate left, logprobs that follow truncation are all 0, and others are not. */
function judgeLogprobs(engine: Engine, { sampled }: SampleResult): Finding {
  const found = findingsOf("Logprobs");
  const claimed = engine.logprobsMode({ ...NEUTRAL, top_k: 1 });
  const areProcessed = sampled.logprobs.every((logprob) => logprob >= CERTAIN);
  const seen = `one for each id, taken ${areProcessed ? "after" : "before"} top-k`;
  if (claimed === "unknown")
    return found(
      "note",
      `${seen}. Rows will say unknown, unless you give --logprobs-mode ${areProcessed ? "processed_logprobs" : "raw_logprobs"}`,
    );
  return areProcessed === (claimed === "processed_logprobs")
    ? found("ok", `${seen}, as ${claimed} are`)
    : found("failed", `${seen}, but rows would say ${claimed}`);
}

/** Two short generations. */
export async function checkGeneration(
  model: Model,
  engine: Engine,
  isSalted: boolean,
  cancel: AbortSignal,
): Promise<Finding[]> {
  const { tokenizer, family, stopIds } = model;
  const cacheSalt = isSalted ? randomId() : null;
  async function goOn(question: string, opening: string, sampling: Partial<typeof NEUTRAL>): Promise<SampleResult> {
    const prompt = promptText(model, question);
    const text = prompt + (family.opensReasoning(prompt) ? family.reasoningClose : "") + opening;
    const promptIds = await tokenizer.encode(text);
    const request = { sessionId: "check", promptIds, sampling: { ...NEUTRAL, ...sampling }, stopIds, cacheSalt };
    const sample = new Sample(request);
    return sample.resultOf(engine.generate(request, sample, cancel), cancel);
  }
  try {
    const ending = await goOn("Reply with the one word: yes", "yes", { temperature: 0 });
    const open = await goOn("Invent a story about anything.", "One day, a", { top_k: 1 });
    return [judgeStop(model, ending), judgeLogprobs(engine, open)];
  } catch (error) {
    cancel.throwIfAborted();
    return [findingsOf("Logprobs")("failed", messageOf(error))];
  }
}
