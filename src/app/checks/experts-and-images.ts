// Whether an engine gives routed experts and takes images, by the steps that a model call takes.

import { messageOf } from "../../../common/errors.js";
import type { Engine, EngineRequest } from "../../../gateway/engines/engine.js";
import { generateWithRoutes } from "../../../gateway/engines/routed-sink.js";
import { Sample } from "../../../gateway/engines/sample.js";
import type { Model } from "../../../gateway/model/model.js";
import { askExpansion, PLAIN_IMAGE } from "../../../gateway/policy/image-expander.js";
import { imageMark } from "../../../gateway/turn/images.js";
import { NEUTRAL, promptText } from "./engine.js";
import { type Finding, findingsOf } from "./finding.js";

const TRIAL = { sessionId: "check", sampling: { ...NEUTRAL, max_tokens: 2 } };

function failure(found: ReturnType<typeof findingsOf>, error: unknown, cancel: AbortSignal): Finding {
  cancel.throwIfAborted();
  return found("failed", messageOf(error));
}

export async function checkRoutes(model: Model, engine: Engine, cancel: AbortSignal): Promise<Finding> {
  const found = findingsOf("Experts");
  if (!engine.givesRoutes) return found("failed", "this kind of engine gives no routed experts");
  try {
    const promptIds = await model.tokenizer.encode(promptText(model, "Say yes."));
    const request = { ...TRIAL, promptIds, stopIds: model.stopIds, routesFrom: 1, interrupt: cancel };
    const sample = new Sample(request, model.experts);
    const { routes } = await sample.resultOf(generateWithRoutes(engine, request, sample, cancel), cancel);
    const layers = model.experts?.layers ?? routes?.layers;
    const seen = `${routes?.topK} for each token in each of ${routes?.layers} layers`;
    return layers === routes?.layers
      ? found("ok", seen)
      : found("warning", `${seen}, where config.json has ${layers}; trainers expect the dense layers too`);
  } catch (error) {
    return failure(found, error, cancel);
  }
}

/** Nothing for a model that sees none. */
export async function checkImages(model: Model, engine: Engine, cancel: AbortSignal): Promise<Finding[]> {
  const found = findingsOf("Images");
  const { imageToken: tokenId, tokenizer, stopIds } = model;
  if (tokenId === null) return [];
  if (!engine.takesImages)
    return [found("warning", "the model sees images, but each becomes a line of text with this kind of engine")];
  const send = (sample: Sample): Promise<unknown> =>
    sample.resultOf(engine.generate(sample.request, sample, cancel), cancel);
  try {
    const ids = await askExpansion(model, tokenId, PLAIN_IMAGE, { ...TRIAL, openedAt: new Date() }, send);
    const prompt = await tokenizer.encode(promptText(model, imageMark(PLAIN_IMAGE.digest)));
    const start = prompt.indexOf(tokenId);
    // A word in letters, which an engine that tokenizes anew would join.
    const letters = await Promise.all([..."hello"].map((letter) => tokenizer.encode(letter)));
    const parts = [prompt.subarray(0, start), ids, prompt.subarray(start + 1), ...letters];
    const request: EngineRequest = {
      ...TRIAL,
      promptIds: Uint32Array.from(parts.flatMap((part) => [...part])),
      images: { tokenId, unpadded: model.unpadded, spans: [{ image: PLAIN_IMAGE, start, end: start + ids.length }] },
      stopIds,
    };
    await send(new Sample(request));
    return [found("ok", `a small one becomes ${ids.length} ids, and the engine keeps the other ids as they were sent`)];
  } catch (error) {
    return [failure(found, error, cancel)];
  }
}
