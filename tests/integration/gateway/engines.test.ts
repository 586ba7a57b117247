import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { ENGINE_KINDS } from "../../../gateway/engines/kinds.js";
import { eventually, startServe } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { openSession, user } from "../../support/gateway.js";
import { canonical, END, idOf, spelled, unmerged, writeModel } from "../../support/model.js";
import { never } from "../../support/runner.js";
import { connectTo, PROMPT, sampleOn } from "../../support/sampling.js";
import { scratch } from "../../support/scratch.js";
import { DOUBLES, expectTrueLogprobs, startServer } from "../../support/servers.js";

/** Long enough for several of llama.cpp's runs. U+3000 and U+1F618 each repeat a byte. */
const REPLY = "Voilà 日本語\u3000😘! ".repeat(6);

async function start(name, settings, options) {
  const server = await startServer(name, { policy: () => REPLY, ...settings });
  return { server, engine: await connectTo(server, options) };
}

async function expectWhole(engine, ids = [...spelled(REPLY), END], settings = {}) {
  const sampled = await sampleOn(engine, settings);
  expect(sampled.ids).toEqual(ids);
  expectTrueLogprobs(PROMPT, sampled.ids, sampled.logprobs);
  return sampled;
}

test("every kind has a double", () => {
  expect(new Set(Object.values(DOUBLES).map(({ kind }) => kind))).toEqual(new Set(ENGINE_KINDS));
});

describe.each(Object.keys(DOUBLES))("%s", (name) => {
  const { kind, field } = DOUBLES[name];

  test("gives every id with its own logprob, and the digest of the bytes sent", async () => {
    const { server, engine } = await start(name);
    const { finishReason, promptDigest: sent } = await expectWhole(engine);
    expect(finishReason).toBe("stop");
    const [, onWire] = server.calls[0].raw.match(new RegExp(`"${field}":(\\[[^\\]]*\\])`));
    expect([JSON.parse(onWire), sent]).toEqual([PROMPT, createHash("sha256").update(onWire).digest("hex")]);
  });

  test("stops at the limit, even inside a character, and at our stop ids alone", async () => {
    const { server, engine } = await start(name);
    expect(await expectWhole(engine, spelled(REPLY).slice(0, 8), { max_tokens: 8 })).toMatchObject({
      finishReason: "length",
    });
    server.policy = () => "a</think>b!c";
    expect(await expectWhole(engine, unmerged("a</think>b!"), { stopIds: [END, idOf("!")] })).toMatchObject({
      finishReason: "stop",
    });
  });

  test("sends every sampling value", async () => {
    const { server, engine } = await start(name, { policy: () => "ok" });
    await sampleOn(engine, { temperature: 0.6, top_p: 0.9, top_k: 7, max_tokens: 11 });
    const neutral = {
      llamacpp: { samplers: ["temperature", "top_k", "top_p"], mirostat: 0, seed: expect.any(Number) },
      // Its contract has no penalties.
      shim: {},
    }[kind] ?? { min_p: 0, repetition_penalty: 1, presence_penalty: 0, frequency_penalty: 0 };
    expect(server.calls[0].sampling).toMatchObject({
      temperature: 0.6,
      top_p: 0.9,
      top_k: 7,
      max_tokens: 11,
      ...neutral,
    });
    for (const top_k of [-1, 0]) await sampleOn(engine, { top_k });
    const off = { sglang: [-1, -1], llamacpp: [0, 0] }[kind] ?? [-1, 0];
    expect(server.calls.slice(1).map(({ sampling }) => sampling.top_k)).toEqual(off);
  });

  test("learns the served name and the usable length, and tokenizes where it can", async () => {
    const { server, engine } = await start(name, { model: "policy", context: 1000 });
    expect(engine).toMatchObject({ modelName: "policy", contextLength: { sglang: 994, llamacpp: 999 }[kind] ?? 1000 });
    expect(await engine.tokenize("hello<|im_end|>", never)).toEqual(await canonical("hello<|im_end|>"));
    delete server.routes["/tokenize"];
    expect(await engine.tokenize("hello", never)).toBeNull();
    await expect(connectTo(server, { modelName: "other" })).rejects.toThrow("serves only policy");
  });

  test("an abort drops the connection, and so does silence past the timeout", async () => {
    const cancel = new AbortController();
    const { server, engine } = await start(name, { before: () => cancel.abort() ?? gate() });
    await expect(sampleOn(engine, { signal: cancel.signal })).rejects.toThrow("aborted");
    await expect(sampleOn(await connectTo(server, { timeoutMs: 1000 }))).rejects.toThrow(/timeout/i);
    await eventually(() => expect(server.calls.map(({ dropped }) => dropped)).toEqual([true, true]));
  });

  test.each([
    ["a null logprob", (json) => json.replace(/-\d+\.\d+/g, "null"), "invalid logprobs"],
    ["a logit", (json) => json.replace(/-(?=\d+\.\d+)/g, "1"), "invalid logprobs"],
    ["an error in place of tokens", () => '{"error": {"message": "out of memory"}}', "out of memory"],
  ])("fault 30: %s fails the call", async (_, change, message) => {
    const tamper = (events) => events.splice(0, 1, JSON.parse(change(JSON.stringify(events[0]))));
    await expect(sampleOn((await start(name, { tamper })).engine)).rejects.toThrow(message);
  });

  test("an error that quotes the URL shows none of its secrets", async () => {
    const server = await startServer(name);
    const engine = await connectTo({ kind, url: `${server.url}/v1?key=open-sesame` });
    server.status = 500;
    await expect(sampleOn(engine)).rejects.toThrow(/HTTP 500: cannot serve [\w/]+\?\[secret]$/);
  });
});

describe.each(Object.keys(DOUBLES).filter((name) => DOUBLES[name].events))("%s, as a stream", (name) => {
  test("tokens arrive live, and ending the reply cancels the rest", async () => {
    const { server, engine } = await start(name, { before: (_, at) => at === 2 && gate() });
    let count = 0;
    await expectWhole(engine, spelled("Vo"), { onId: () => ++count < 2 });
    await eventually(() => expect(server.calls[0].dropped).toBe(true));
  });

  test("a stream with no finish fails", async () => {
    const { engine } = await start(name, { tamper: (events) => events.splice(5) });
    await expect(sampleOn(engine)).rejects.toThrow("no finish reason");
  });
});

const meta = (change) => (events) => change(events[2].meta_info);
test.each([
  ["vllm", (events) => events.splice(2, 1), "counted 4 sampled tokens, but sent 3"],
  ["vllm-generate", (events) => events[2].usage.prompt_tokens--, "prompt tokens"],
  ["vllm-generate", (events) => events[2].choices[0].token_ids[0]++, "a logprob is for another token"],
  ["vllm-generate", (events) => delete events[2].choices[0].logprobs, "1 ids with 0 logprobs"],
  ["sglang, incremental", (events) => events.splice(1, 1), "counted 3 sampled tokens"],
  ["sglang, incremental", (events) => events.splice(2, 1), "counted 4 sampled tokens"],
  ["sglang, incremental", meta((info) => info.prompt_tokens--), "prompt tokens"],
  ["sglang, cumulative", meta((info) => info.output_token_logprobs.splice(1)), "counted 3 sampled tokens"],
  ["sglang, cumulative", meta((info) => info.output_token_logprobs[0][1]++), "changed tokens"],
  ["sglang, cumulative", meta((info) => Object.assign(info, { finish_reason: { type: "abort" } })), "aborted"],
  [
    "sglang, cumulative",
    meta((info) => Object.assign(info, { finish_reason: { type: "stop", matched: "NaN happened" } })),
    "NaN",
  ],
  ["llamacpp", ([reply]) => reply.tokens.pop(), "counted 64 sampled tokens, but sent 63"],
  ["llamacpp", ([reply]) => reply.tokens_evaluated++, "prompt tokens"],
  ["llamacpp", ([reply]) => reply.completion_probabilities[0].id++, "did not sample"],
  ["llamacpp", ([reply]) => delete reply.completion_probabilities, "no logprob for the token"],
  ["llamacpp", ([reply]) => Object.assign(reply, { truncated: true }), "ran out of context"],
])("fault 30: %s is refused when its own numbers disagree (%#)", async (name, tamper, message) => {
  await expect(sampleOn((await start(name, { tamper })).engine)).rejects.toThrow(message);
});

describe("fault 29: a row says what its logprobs mean", () => {
  const model = () => ["--model", writeModel(), "--store", scratch()];

  test.each([
    ["vllm", [], ["unknown", "unknown"]],
    ["vllm-generate", ["--logprobs-mode", "processed_logprobs"], ["processed_logprobs", "processed_logprobs"]],
    ["sglang, incremental", [], ["tempered_logprobs", "raw_logprobs"]],
    ["sglang, incremental", ["--logprobs-mode", "raw_logprobs"], ["raw_logprobs", "raw_logprobs"]],
    ["llamacpp", [], ["raw_logprobs", "raw_logprobs"]],
  ])("%s %j", async (name, flags, modes) => {
    const server = await startServer(name);
    const { url } = await startServe([...model(), "--engine", server.url, "--engine-kind", server.kind, ...flags]);
    for (const [at, temperature] of [0.6, 0].entries()) {
      const session = await openSession(url, { sampling: { temperature } });
      expect((await session.chat([user("go")])).content).toBe("hello");
      expect((await session.finalize()).trajectories).toMatchObject([{ logprobs_mode: modes[at] }]);
    }
  });

  test("a mode that llama.cpp cannot have is refused", async () => {
    await expect(start("llamacpp", {}, { logprobsMode: "processed_logprobs" })).rejects.toThrow("gives raw_logprobs");
  });
});

describe("SGLang", () => {
  test.each([
    [{ "/get_server_info": () => ({ max_req_input_len: 300 }) }, 300],
    [{ "/server_info": () => ({ speculative_num_steps: 5, speculative_eagle_topk: 4 }) }, 4076],
    [{}, 4090],
  ])("its usable length allows for its cache and its draft tokens (%#)", async (routes, length) => {
    const server = await startServer("sglang, incremental");
    delete server.routes["/server_info"];
    Object.assign(server.routes, routes);
    expect((await connectTo(server)).contextLength).toBe(length);
  });

  test("an adapter is asked for by name, and its base is not", async () => {
    const server = await startServer("sglang, incremental");
    server.routes["/v1/models"] = () => ({ data: [{ id: "base" }, { id: "tuned", parent: "base" }] });
    for (const modelName of ["tuned", "base"]) await sampleOn(await connectTo(server, { modelName }));
    expect(server.calls.map(({ body }) => body.lora_path)).toEqual(["tuned", undefined]);
  });
});

describe("llama.cpp", () => {
  test("a long reply arrives run by run, each with a seed of its own", async () => {
    const { server, engine } = await start("llamacpp", { policy: () => "a".repeat(150) });
    const callsAtEachId = new Set();
    await sampleOn(engine, { onId: () => callsAtEachId.add(server.calls.length) });
    expect([...callsAtEachId]).toEqual([1, 2, 3]);
    expect(new Set(server.calls.map(({ body }) => body.seed)).size).toBe(3);
  });

  test("a draft token's placeholder is replaced, by a deeper search if need be", async () => {
    const tamper = ([{ completion_probabilities: entries }]) =>
      entries.length > 1 && Object.assign(entries[1], { logprob: 0, top_logprobs: [] });
    const { server, engine } = await start("llamacpp", { policy: () => "a\tb", tamper });
    await expectWhole(engine, [...spelled("a\tb"), END]);
    expect(server.calls.map(({ body }) => body.n_probs)).toEqual([1, 256, 8192]);
  });

  test("a token past the limit is left out", async () => {
    const tamper = ([reply]) => Object.assign(reply, { tokens: [...reply.tokens, 33], tokens_predicted: 3 });
    await expectWhole((await start("llamacpp", { tamper })).engine, spelled("Vo"), { max_tokens: 2 });
  });
});
