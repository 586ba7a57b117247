// Checks the routed experts that an engine sent.
import type { ExpertShape, Routes } from "../turn/routes.js";
import type { EngineRoutes } from "./engine.js";

/** An engine that does not record its router's choices sends a buffer of zeros. */
function isBlank({ experts, layers, topK }: Routes, position: number): boolean {
  const width = layers * topK;
  for (let at = position * width; at < (position + 1) * width; at++) if (experts[at] !== 0) return false;
  return topK > 1;
}

/** Gives those of the positions from `from` up to `to`, in the smallest type that holds any of the model's. */
export function checkedRoutes(sent: EngineRoutes, model: ExpertShape | null, from: number, to: number): Routes {
  const [, layers = model?.layers, topK = model?.topK] = sent.shape ?? [];
  if (!layers || !topK || (sent.shape && sent.shape.length !== 3))
    throw new Error("neither it nor the model's config.json gives the layers and the experts for each token");
  const positions = sent.experts.length / (layers * topK);
  // A server that does not know the field for a start sends them all.
  if (positions !== to - from && positions !== to)
    throw new Error(`it sent routed experts for ${positions} positions of ${layers} layers, and ${to - from} were due`);
  const wanted = sent.experts.subarray((positions - (to - from)) * layers * topK);

  const count = model?.count ?? 2 ** 16;
  let highest = 0;
  for (let at = 0; at < wanted.length; at++) {
    const expert = wanted[at] as number;
    if (expert < 0 || expert >= count) throw new Error(`it routed a token to expert ${expert}, which the model lacks`);
    if (expert > highest) highest = expert;
  }
  const isWide = (model ? count - 1 : highest) > 255;
  const routes = { layers, topK, experts: isWide ? new Uint16Array(wanted) : new Uint8Array(wanted) };
  for (let position = 0; position < to - from; position++)
    if (isBlank(routes, position))
      throw new Error(`its routed experts for position ${from + position} are all 0, so it did not record them`);
  return routes;
}
