// A session whose model is shown images, for the tests of what reads it afterwards.
import { hash } from "node:crypto";
import { results, user } from "./gateway.js";
import { startOnDouble } from "./gateway-on-double.js";
import { bash } from "./model.js";
import { greyPng } from "./toy-model.js";

export function picture(shade, side) {
  const bytes = greyPng(shade, side);
  const [url, digest] = [`data:image/png;base64,${bytes.toString("base64")}`, hash("sha256", bytes)];
  return { bytes, url, digest, name: `image ${digest.slice(0, 12)}`, part: { type: "image_url", image_url: { url } } };
}

export const textPart = (text) => ({ type: "text", text });

const policy = (prompt) => (prompt.includes("<result>") ? "The second is lighter." : bash("look"));

export const startSeeing = ({ experts = null } = {}) =>
  startOnDouble("vllm-generate", { policy, experts }, { sees: true, experts });

/** One row, with an image in the prompt and another in a tool's result. */
export async function showTwoImages({ chat }, first, second) {
  const history = [user([textPart("Compare"), first.part, textPart("with the screen.")])];
  const call = await chat(history);
  history.push(call, ...results(call, [second.part]));
  return [...history, await chat(history)];
}
