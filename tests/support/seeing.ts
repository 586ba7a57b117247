// A model that is shown images, on an engine that expands each into as many ids as it is wide.
import { hash } from "node:crypto";
import { crc32, deflateSync } from "node:zlib";
import { unexpandedIds } from "../../gateway/engines/prompt-images.js";
import { promptDigest } from "../../gateway/turn/digests.js";
import { results, startSession, user } from "./gateway.js";
import { bash, END, tokenizerJson, unmerged, VOCAB_SIZE, writeModel } from "./model.js";

const IMAGE_TOKEN = VOCAB_SIZE;

/** A square of one grey. */
export function png(side, grey) {
  const word = (value) => Buffer.from(Uint32Array.of(value).buffer).reverse();
  const chunk = (name, data) => {
    const named = Buffer.concat([Buffer.from(name), data]);
    return [word(data.length), named, word(crc32(named))];
  };
  const line = Buffer.alloc(side + 1, grey).fill(0, 0, 1);
  const bytes = Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    ...chunk("IHDR", Buffer.concat([word(side), word(side), Buffer.of(8, 0, 0, 0, 0)])),
    ...chunk("IDAT", deflateSync(Buffer.concat(Array(side).fill(line)))),
    ...chunk("IEND", Buffer.of()),
  ]);
  const [url, digest] = [`data:image/png;base64,${bytes.toString("base64")}`, hash("sha256", bytes)];
  return { bytes, url, digest, name: `image ${digest.slice(0, 12)}`, part: { type: "image_url", image_url: { url } } };
}

export const textPart = (text) => ({ type: "text", text });

function seeingModel() {
  const tokenizer = tokenizerJson();
  tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: IMAGE_TOKEN, content: "<image>" });
  const config = { image_token_id: IMAGE_TOKEN, num_hidden_layers: 1, num_experts_per_tok: 1, num_experts: 8 };
  return writeModel({ tokenizer, files: { "config.json": JSON.stringify(config) } });
}

/** `replies` holds what it says next. Its expert for a position is the id there, modulo 8. */
export function seeingEngine(expand = ({ width }, id) => Array(width).fill(id)) {
  const replies = [];
  async function generate(request, sink) {
    const { images, routesFrom } = request;
    const files = (images?.spans ?? []).map(({ image }) => image);
    const prompt = unexpandedIds(request).flatMap((id) => (id === images?.tokenId ? expand(files.shift(), id) : id));
    if (images) sink.noteExpandedPrompt(prompt);
    else sink.notePrompt(promptDigest(JSON.stringify(prompt)));
    const reply = replies.shift() ?? "Fine.";
    const ids = typeof reply === "string" ? [...unmerged(reply), END] : reply;
    sink.push({ ids, logprobs: ids.map(() => -0.5) });
    if (routesFrom !== undefined)
      sink.noteRoutes({ experts: Int32Array.from([...prompt, ...ids].slice(routesFrom, -1), (id) => id % 8) });
    return "stop";
  }
  const facts = { modelName: "served", contextLength: 100_000, takesImages: true, givesRoutes: true };
  return { ...facts, logprobsMode: () => "raw_logprobs", generate, close: async () => {}, replies };
}

export async function startSeeing(options) {
  const [client, model] = [seeingEngine(), seeingModel()];
  return { client, ...(await startSession({ client, modelFolder: model, modelName: model, ...options })) };
}

/** One row, with an image in the prompt and another in a tool's result. */
export async function showTwoImages({ client, chat }, first, second) {
  client.replies.push(bash("look"), "The second is lighter.");
  const history = [user([textPart("Compare"), first.part, textPart("with the screen.")])];
  const call = await chat(history);
  history.push(call, ...results(call, [second.part]));
  return [...history, await chat(history)];
}
