// The model behind the doubles of inference servers. It is a function of its context alone, so a reply can be continued
// anywhere, and a logprob or a route recorded at the wrong place or after the wrong ids shows.
import { createHash } from "node:crypto";
import { crc32, deflateSync } from "node:zlib";
import { expect } from "vitest";
import { canonical, END, idOf, textOf, tokenizerJson, unmerged, VOCAB_SIZE, writeModel } from "./model.js";

export const trueLogprob = (context, id) =>
  -(1 + createHash("sha256").update(`${context.join()};${id}`).digest().readUInt32BE()) / 2 ** 29;

export function expectTrueLogprobs(prompt, ids, logprobs, mask = ids.map(() => 1)) {
  expect(logprobs).toEqual(ids.map((id, at) => (mask[at] ? trueLogprob([...prompt, ...ids.slice(0, at)], id) : 0)));
}

const OPENER = [idOf("<|im_start|>"), ...(await canonical("assistant\n"))];
export const promptFor = (content) => [...unmerged(content), ...OPENER];

/**
 * What is left of the policy's reply (its text, or its ids), given how much of it the context holds. A grammar starts
 * afresh whatever the context holds, and its logprobs are not the model's.
 */
export function sampleFrom({ policy, grammar }, context, { max_tokens: maxTokens, stopIds, schema }) {
  const start = context.lastIndexOf(OPENER[0]) + OPENER.length;
  const isMasked = schema && grammar;
  const reply = isMasked ? grammar(schema) : policy(textOf(context.slice(0, start).filter((id) => id < VOCAB_SIZE)));
  const rest = [...(typeof reply === "string" ? unmerged(reply) : reply), END].slice(
    isMasked ? 0 : context.length - start,
  );
  const ids = rest.slice(0, Math.min(maxTokens, rest.findIndex((id) => stopIds.includes(id)) + 1 || Infinity));
  const tokens = ids.map((id, at) => ({
    id,
    logprob: isMasked ? -1e-9 : trueLogprob([...context, ...ids.slice(0, at)], id),
  }));
  return { tokens, finish: stopIds.includes(ids.at(-1)) ? "stop" : "length" };
}

export const EXPERTS = { layers: 3, topK: 2, count: 200 };

/** One position's, layer by layer. The first layer is dense, which both servers leave at zero. */
export function trueRoutes(position, id, weights = 0, { layers, topK, count } = EXPERTS) {
  const mixed = createHash("sha256").update(`${position};${id};${weights}`).digest();
  return Array.from({ length: layers * topK }, (_, at) => (at < topK ? 0 : 1 + (mixed.readUInt16BE(at) % (count - 1))));
}

export const [IMAGE_TOKEN, IMAGE_EDGE] = [VOCAB_SIZE, VOCAB_SIZE + 1];

/** What one image's token becomes. How long that is depends on the file. */
export const expansionOf = (bytes) => [IMAGE_EDGE, ...Array(2 + (crc32(bytes) % 7)).fill(IMAGE_TOKEN), IMAGE_EDGE];

/** Null unless there is one token for each image. */
export function expanded(ids, images) {
  if (ids.filter((id) => id === IMAGE_TOKEN).length !== images.length) return null;
  let next = 0;
  return ids.flatMap((id) => (id === IMAGE_TOKEN ? expansionOf(images[next++]) : id));
}

/** A folder for `--model`, of a model that has `experts`, or `sees` images, or both. */
export function writeToyModel({ experts = null, sees = false } = {}) {
  const tokenizer = tokenizerJson();
  const [like] = tokenizer.added_tokens;
  if (sees)
    tokenizer.added_tokens.push(
      { ...like, id: IMAGE_TOKEN, content: "<|image|>" },
      { ...like, id: IMAGE_EDGE, content: "<|edge|>" },
    );
  const config = {
    ...(experts && {
      num_hidden_layers: experts.layers,
      num_experts_per_tok: experts.topK,
      num_experts: experts.count,
    }),
    ...(sees && { image_token_id: IMAGE_TOKEN }),
  };
  return writeModel({ tokenizer, files: { "config.json": JSON.stringify(config) } });
}

/** A square of one shade of grey. */
export function greyPng(shade, side = 8) {
  const word = (value) => Buffer.from(Uint32Array.of(value).buffer).reverse();
  const chunk = (name, data) => {
    const body = Buffer.concat([Buffer.from(name), data]);
    return Buffer.concat([word(data.length), body, word(crc32(body))]);
  };
  const line = Buffer.alloc(side + 1, shade).fill(0, 0, 1);
  return Buffer.concat([
    Buffer.from("89504e470d0a1a0a", "hex"),
    chunk("IHDR", Buffer.concat([word(side), word(side), Buffer.of(8, 0, 0, 0, 0)])),
    chunk("IDAT", deflateSync(Buffer.concat(Array(side).fill(line)))),
    chunk("IEND", Buffer.alloc(0)),
  ]);
}

export const showing = (...files) => ({
  role: "user",
  content: files.map((bytes) => ({
    type: "image_url",
    image_url: { url: `data:image/png;base64,${bytes.toString("base64")}` },
  })),
});

/** What a server makes of ids that it decodes and encodes again. */
export async function retokenized(ids) {
  const at = ids.findIndex((id) => id >= VOCAB_SIZE);
  if (at < 0) return ids.length > 0 ? canonical(textOf(ids)) : [];
  return [...(await retokenized(ids.slice(0, at))), ids[at], ...(await retokenized(ids.slice(at + 1)))];
}
