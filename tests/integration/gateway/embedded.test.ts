// The real runtime on a tiny model with made-up weights. `npm run test:embedded` checks real ones against transformers.
import { readFileSync, writeFileSync } from "node:fs";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { convertToGguf } from "../../../gateway/engines/embedded/convert.js";
import { startEmbedded } from "../../../gateway/engines/embedded/embedded.js";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { VOCAB_SIZE, writeModel } from "../../support/model.js";
import { never } from "../../support/runner.js";
import { sampleOn } from "../../support/sampling.js";
import { scratch } from "../../support/scratch.js";

afterEach(() => vi.unstubAllEnvs());

const WIDTH = 64;
const CONFIG = {
  model_type: "llama",
  vocab_size: VOCAB_SIZE,
  hidden_size: WIDTH,
  intermediate_size: WIDTH,
  num_hidden_layers: 1,
  num_attention_heads: 2,
  rms_norm_eps: 1e-5,
  max_position_embeddings: 512,
};

function safetensors(phase = 0) {
  const layer = (names, shape) => names.map((name) => [`model.layers.0.${name}.weight`, shape]);
  const shapes = [
    ["model.embed_tokens.weight", [VOCAB_SIZE, WIDTH]],
    ["model.norm.weight", [WIDTH]],
    ...layer(["input_layernorm", "post_attention_layernorm"], [WIDTH]),
    ...layer(
      [..."qkvo"].map((name) => `self_attn.${name}_proj`),
      [WIDTH, WIDTH],
    ),
    ...layer(
      ["gate", "up", "down"].map((name) => `mlp.${name}_proj`),
      [WIDTH, WIDTH],
    ),
  ];
  const values = [];
  const header = {};
  for (const [name, shape] of shapes) {
    const start = values.length;
    for (let left = shape[0] * (shape[1] ?? 1); left > 0; left--)
      values.push(shape[1] ? Math.sin(values.length ** 2 + phase) / 4 : 1);
    header[name] = { dtype: "F32", shape, data_offsets: [start * 4, values.length * 4] };
  }
  const json = Buffer.from(JSON.stringify(header));
  return Buffer.concat([
    Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer),
    json,
    Buffer.from(Float32Array.from(values).buffer),
  ]);
}

function convert(config = {}, weights = safetensors()) {
  vi.stubEnv("ROLLCAGE_CACHE", scratch());
  return convertToGguf(
    writeModel({ files: { "config.json": JSON.stringify({ ...CONFIG, ...config }), "model.safetensors": weights } }),
    () => {},
    never,
  );
}

async function startTiny(ggufPath = undefined) {
  const engine = await startEmbedded({
    modelName: "tiny",
    ggufPath: ggufPath ?? (await convert()),
    contextLength: 256,
  });
  onTestFinished(() => engine.close());
  return (prompt, sampling, more) =>
    sampleOn(engine, { prompt, stopIds: [], temperature: 0, max_tokens: 8, ...sampling, ...more });
}

test("a prefix is not reused under another salt", async () => {
  const [ggufPath, updated] = [await convert(), await convert({}, safetensors(1))];
  const [generate, reference] = [await startTiny(ggufPath), await startTiny(updated)];
  const prompt = Array.from({ length: 40 }, (_, at) => at * 5);
  await generate(prompt.slice(0, 30), { max_tokens: 1 }, { cacheSalt: "old" });
  // The runtime maps the file, so this changes its weights.
  writeFileSync(ggufPath, readFileSync(updated), { flag: "r+" });
  const { logprobs } = await generate(prompt, { max_tokens: 2 }, { cacheSalt: "new" });
  expect(logprobs).toEqual((await reference(prompt, { max_tokens: 2 })).logprobs);
});

test("a cached prefix, a cancelled neighbour and a full window change neither the context nor the logprobs", async () => {
  const generate = await startTiny();
  const prompt = Array.from({ length: 248 }, (_, at) => (at * 7) % 250);
  const fresh = await generate(prompt);
  expect(fresh).toMatchObject({ finishReason: "length", promptDigest: promptDigest(JSON.stringify(prompt)) });

  const cancel = new AbortController();
  await expect(
    generate(prompt.toSpliced(5, 9), {}, { onId: () => !cancel.abort(), signal: cancel.signal }),
  ).rejects.toThrow("aborted");
  const continued = await generate([...prompt, ...fresh.ids.slice(0, 3)], { max_tokens: 5 });
  expect(continued.ids).toEqual(fresh.ids.slice(3));
  for (const [at, logprob] of continued.logprobs.entries()) expect(logprob).toBeCloseTo(fresh.logprobs[at + 3], 1);
  expect(await generate(prompt, {}, { stopIds: [fresh.ids[0]] })).toMatchObject({
    finishReason: "stop",
    ids: [fresh.ids[0]],
  });
});

test("samples taken at once differ, are not truncated, and have probabilities that add up", async () => {
  const generate = await startTiny();
  const samples = await Promise.all(
    Array.from({ length: 600 }, () => generate([1, 2, 3], { temperature: 2, max_tokens: 1 })),
  );
  const probabilities = new Map(samples.map(({ ids, logprobs }) => [ids[0], Math.exp(logprobs[0])]));
  // The runtime's own default would keep only 40 tokens.
  expect(probabilities.size).toBeGreaterThan(100);
  const seen = [...probabilities.values()].reduce((sum, each) => sum + each);
  expect([seen > 0.6, seen < 1.001]).toEqual([true, true]);
  expect((await generate([1, 2, 3], { temperature: 1, top_k: 1, max_tokens: 1 })).logprobs).toEqual([0]);
});

test.each([
  [{ model_type: "mamba" }, undefined, "model_type: only llama, qwen2, qwen3"],
  [{ rope_scaling: { rope_type: "yarn" } }, undefined, "rope_scaling: the embedded engine cannot run this"],
  [{}, "version https://git-lfs.github.com/spec/v1", "is not a safetensors file"],
  [{}, safetensors().subarray(0, 9000), "is cut short"],
])("a model that would be converted wrongly is refused (%#)", (config, weights, message) =>
  expect(convert(config, weights)).rejects.toThrow(message),
);
