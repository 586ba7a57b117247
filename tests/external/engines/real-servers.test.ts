import { isUtf8 } from "node:buffer";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { encodeGguf } from "../../../gateway/engines/embedded/gguf.js";
import { Pool } from "../../../gateway/engines/pool/pool.js";
import { loadModel } from "../../../gateway/model/model.js";
import { cli, eventually, exported, startServe } from "../../support/cli.js";
import { ok, openSession, post, user, weightsOf } from "../../support/gateway.js";
import { writeModel } from "../../support/model.js";
import { never, nodeAgent, task } from "../../support/runner.js";
import { connectTo, sampleOn } from "../../support/sampling.js";
import { jsonl, scratch } from "../../support/scratch.js";
import { expectTrueLogprobs } from "../../support/transformers.js";
import { CHOSEN, FOLDER, LAUNCH, SERVERS } from "./launch.js";

const { tokenizer, stopIds } = await loadModel(FOLDER, { reasoningHistory: "keep", specialTokens: "parse" });
const encode = async (text) => [...(await tokenizer.encode(text))];
const isSplit = (id) => !isUtf8(tokenizer.bytesOf(id));
const COUNTING = "1, 2, 3, 4, 5, 6,";
const PATTERN = "日本語 🙂 ";

const AGENT = nodeAgent(`
const messages = [];
for (const content of [input.task, "Repeat this exactly: 你好，世界 🌍", "Write the Russian word Привет, then 🎉🎉🎉"]) {
  messages.push({ role: "user", content });
  messages.push((await (await call(messages)).json()).choices[0].message);
}
fs.writeFileSync("done", "");`);

const rowOf = (prompt, { ids, logprobs }, mode) => ({
  prompt_ids: prompt,
  response_ids: ids,
  response_logprobs: logprobs,
  response_mask: ids.map(() => 1),
  logprobs_mode: mode,
  sampling: { temperature: 0 },
});

for (const [name, { kinds, mode, limits }] of Object.entries(SERVERS)) {
  if (!CHOSEN.includes(name)) {
    test.skip(`${name}: ENGINES leaves it out`);
    continue;
  }

  describe(`a real ${name}`, () => {
    let server: Awaited<ReturnType<typeof LAUNCH.vllm>>;
    beforeAll(async () => {
      server = await LAUNCH[name]();
    });
    afterAll(() => server?.stop());

    // First, while neither server has sampled.
    describe("with an equal replica", () => {
      let twin: typeof server;
      beforeAll(async () => {
        twin = await LAUNCH[name]();
      });
      afterAll(() => twin?.stop());
      const connect = (url) => connectTo({ kind: kinds[0], url }, { timeoutMs: 600_000 });

      test("the two do not repeat each other's samples", async () => {
        const settings = { prompt: await encode("My favourite word is"), stopIds, temperature: 2, max_tokens: 8 };
        const [one, other] = await Promise.all(
          [server, twin].map(async ({ url }) => sampleOn(await connect(url), settings)),
        );
        expect(one.ids).not.toEqual(other.ids);
      });

      test("a reply whose replica is killed goes on at another", async () => {
        const pool = await Pool.open([twin.url, server.url], { connect });
        onTestFinished(() => pool.close());
        const prompt = await encode(COUNTING);
        let count = 0;
        const onId = () => ++count !== 5 || Boolean(twin.stop());
        const sampled = await sampleOn(pool, { prompt, stopIds, temperature: 0, max_tokens: 80, onId });
        expect([sampled.ids.length, ...pool.list().map(({ state }) => state)]).toEqual([80, "down", "up"]);
        expectTrueLogprobs(`${name}, continued`, FOLDER, [rowOf(prompt, sampled, mode)], limits);
      });
    });

    describe.each(kinds)("as %s", (kind) => {
      const connect = (url = server.url) => connectTo({ kind, url }, { timeoutMs: 600_000 });

      test("fault 29: episodes of three turns, run at once, have the logprobs that their rows say", async () => {
        const folder = scratch({
          "tasks.jsonl": jsonl([task({ prompt: `Repeat this exactly: ${PATTERN.repeat(2)}` })]),
        });
        const store = join(folder, "store");
        const flags = {
          tasks: join(folder, "tasks.jsonl"),
          "agent-command": AGENT,
          model: FOLDER,
          engine: server.url,
          "engine-kind": kind,
          "logprobs-mode": mode,
          temperature: 0.7,
          "max-tokens": 24,
          concurrency: 4,
          retries: 0,
          store,
        };
        const args = Object.entries(flags).flatMap(([flag, value]) => [`--${flag}`, String(value)]);
        const { code, stderr } = await cli(["run", "-n", "4", ...args]);
        expect(code, stderr).toBe(0);
        expect((await cli(["audit", "--store", store])).code).toBe(0);

        const episodes = await exported(store);
        expect(episodes).toMatchObject(
          Array(4).fill({ reward: 1, trajectories: [{ num_turns: 3, logprobs_mode: mode }] }),
        );
        const rows = episodes.flatMap(({ trajectories }) => trajectories);
        const split = rows.flatMap((row) => row.response_ids.filter((id, at) => row.response_mask[at] && isSplit(id)));
        expect(split.length, "tokens that hold part of a character").toBeGreaterThan(5);
        expectTrueLogprobs(`${kind}, episodes (${split.length} split tokens)`, FOLDER, rows, limits);
      });

      test("check passes, and notices another model and a wrong mode", async () => {
        const check = (...flags) => cli(["check", "--engine", server.url, "--engine-kind", kind, ...flags]);
        const sound = await check("--model", FOLDER, "--logprobs-mode", mode);
        expect(
          [
            sound.code,
            sound.stdout.match(/^(Tokenizer|Stop tokens|Logprobs) +(ok|note: the vocabulary is the same)/gm)?.length,
          ],
          sound.stdout,
        ).toEqual([0, 3]);
        const other = await check("--model", writeModel(), "--logprobs-mode", mode);
        expect([other.code, other.stdout]).toEqual([1, expect.stringMatching(/Tokenizer +failed/)]);
        const wrongMode = mode === "raw_logprobs" ? "processed_logprobs" : "raw_logprobs";
        expect((await check("--model", FOLDER, "--logprobs-mode", wrongMode)).code).toBe(1);
      });

      test("a reply can start inside a character, and can fill the context", async () => {
        const engine = await connect();
        const cycle = await encode(PATTERN.repeat(100));
        const cutAt = cycle.findLastIndex(
          (id, at) => at < engine.contextLength - 70 && tokenizer.bytesOf(id)[0] >> 6 === 2,
        );
        const prompt = cycle.slice(0, cutAt);
        const max_tokens = engine.contextLength - prompt.length;
        const sampled = await sampleOn(engine, { prompt, stopIds, temperature: 0, max_tokens });
        expect([sampled.ids[0], sampled.ids.length]).toEqual([cycle[cutAt], max_tokens]);
        expectTrueLogprobs(`${kind}, greedy`, FOLDER, [rowOf(prompt, sampled, mode)], limits);
      });

      test("the request's sampling values are in force, not the server's", async () => {
        const engine = await connect();
        const prompt = await encode("My favourite word is");
        const distinct = async (sampling) => {
          const once = () => sampleOn(engine, { prompt, stopIds, temperature: 3, max_tokens: 1, ...sampling });
          return new Set((await Promise.all(Array.from({ length: 50 }, once))).map(({ ids }) => ids[0])).size;
        };
        expect(await distinct({})).toBeGreaterThan(40);
        expect(await distinct({ top_k: 2 })).toBe(2);
      });

      // llama.cpp is never asked for more than one short run.
      if (name === "vllm")
        test("an abort stops the server's generation", async () => {
          const metric = async (key) =>
            Number((await (await fetch(`${server.url}/metrics`)).text()).match(`\nvllm:${key}{.*} (.+)`)[1]);
          const before = await metric("generation_tokens_total");
          const cancel = new AbortController();
          const settings = { prompt: await encode(COUNTING), stopIds, temperature: 0, max_tokens: 150 };
          const sampling = sampleOn(await connect(), { ...settings, signal: cancel.signal });
          await eventually(async () => expect(await metric("generation_tokens_total")).toBeGreaterThan(before));
          cancel.abort();
          await expect(sampling).rejects.toThrow("aborted");
          // Sent later and as long, so the first would have run to its end by the time that this one has.
          const { ids } = await sampleOn(await connect(), settings);
          expect(ids).toHaveLength(150);
          expect((await metric("generation_tokens_total")) - before).toBeLessThan(2 * 150);
        });

      test("it stops at a stop id, and tokenizes as we do", async () => {
        const engine = await connect();
        const [prompt, ids] = [await encode("a b c d e f g"), await encode(" h i")];
        const sampled = await sampleOn(engine, { prompt, stopIds: ids.slice(-1), temperature: 0, max_tokens: 8 });
        expect(sampled).toMatchObject({ ids, finishReason: "stop" });
        const text = "<|im_start|>user\nÉcris 日本語 🙂<|im_end|>\n";
        expect(await engine.tokenize(text, never)).toEqual(await encode(text));
      });
    });
  });
}

/** A LoRA adapter with made-up weights, on what the first layers write to the cache. */
async function writeAdapter() {
  const tensor = (name, shape) => {
    const values = Float32Array.from({ length: shape[0] * shape[1] }, (_, at) => Math.sin(at ** 2) / 4);
    return { name, shape, dtype: "F32", byteLength: values.byteLength, read: async () => Buffer.from(values.buffer) };
  };
  const tensors = [0, 1, 2, 3].flatMap((layer) => [
    tensor(`blk.${layer}.attn_v.weight.lora_a`, [8, 576]),
    tensor(`blk.${layer}.attn_v.weight.lora_b`, [192, 8]),
  ]);
  const metadata = { "general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora" };
  const path = join(scratch(), "adapter.gguf");
  await writeFile(
    path,
    encodeGguf(metadata, tensors, () => {}),
  );
  return path;
}

test.skipIf(!CHOSEN.includes("llamacpp"))(
  "llamacpp, if chosen: no prefix outlives an update of its adapter",
  async () => {
    const server = await LAUNCH.llamacpp("--lora", await writeAdapter(), "--metrics");
    onTestFinished(() => server.stop());
    const flags = ["--model", FOLDER, "--engine", server.url, "--engine-kind", "llamacpp", "--store", scratch()];
    const { url } = await startServe(flags);
    const { pause, resume } = weightsOf(url);
    async function rowAt(scale) {
      await pause();
      await ok(post(`${server.url}/lora-adapters`, [{ id: 0, scale }]));
      await resume(scale);
      // Longer than one run, so that the reply's own cache is used too.
      const session = await openSession(url, { sampling: { temperature: 0, max_tokens: 70 } });
      await session.chat([user("Write a long story about a lighthouse.")], { tools: undefined });
      return (await session.finalize()).trajectories[0];
    }
    await rowAt(1);
    const promptTokensRead = async () =>
      Number((await (await fetch(`${server.url}/metrics`)).text()).match(/\nllamacpp:prompt_tokens_total (.+)/)[1]);
    const before = await promptTokensRead();
    const row = await rowAt(0);
    expect(row.response_ids).toHaveLength(70);
    // At scale 0 the weights are the model's own.
    expectTrueLogprobs("llamacpp, after an update", FOLDER, [row], SERVERS.llamacpp.limits);
    // The prompt once, and for the second run its last token.
    expect((await promptTokensRead()) - before).toBe(row.prompt_ids.length + 1);
  },
);
