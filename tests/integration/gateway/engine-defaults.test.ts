// What keeps rows true, and calls moving, with no option set. Most tests go through `rollcage serve`.
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { cli, eventually, startServe } from "../../support/cli.js";
import { gate, listen } from "../../support/engine.js";
import { admin, ok, openSession, post, startSession, user, weightsOf } from "../../support/gateway.js";
import { END, idOf, spelled, VOCAB_SIZE, writeModel } from "../../support/model.js";
import { connectTo, sampleOn } from "../../support/sampling.js";
import { scratch } from "../../support/scratch.js";
import { DOUBLES, expectTrueLogprobs, startServer } from "../../support/servers.js";

const SGLANG = "sglang, incremental";

const flagsFor = (servers, model = writeModel()) => [
  ...["--model", model, "--store", scratch(), "--engine-kind", servers[0].kind],
  ...servers.flatMap(({ url }) => ["--engine", url]),
];

async function serve(servers, flags = [], model = undefined) {
  const { url } = await startServe([...flagsFor(servers, model), ...flags]);
  /** One call, in a session of its own. */
  async function ask(more = {}) {
    const session = await openSession(url);
    const response = await session.request([user("go")], more);
    const text = await response.text();
    const { warnings } = await session.status();
    const { trajectories, faults } = await session.finalize();
    return { status: response.status, text, row: trajectories[0], faults, warnings };
  }
  const engines = async () => (await ok(fetch(`${url}/engines`, { headers: admin }))).engines;
  return { url, ask, engines, ...weightsOf(url) };
}

const refusedWith = (message) => ({
  status: 502,
  text: expect.stringContaining(message),
  row: undefined,
  faults: [{ code: "engine_failed", recovered: false }],
});

/** Changes the events of the next call alone. */
function tamperOnce(server, change) {
  server.tamper = (events) => {
    server.tamper = undefined;
    change(events);
  };
}

const listing = (...data) => ({ "/v1/models": () => ({ data }) });
const BASE = { id: "base", max_model_len: 4096 };
const OTHER_TOKENIZER = { "/tokenize": () => ({ tokens: [1, 2, 3] }) };

describe("seeds", () => {
  const seedsOf = ({ calls }) => calls.map(({ sampling }) => sampling.seed ?? sampling.sampling_seed);

  test.each(["vllm", "vllm-generate", SGLANG, "shim"])(
    "%s gets a fresh one, whatever the agent sends",
    async (name) => {
      const server = await startServer(name);
      const { ask } = await serve([server]);
      for (const _ of "ab") await ask({ seed: 7 });
      expect(seedsOf(server)).toEqual([expect.any(Number), expect.any(Number)]);
      expect(new Set([7, ...seedsOf(server)]).size).toBe(3);
    },
  );

  test("the rest of a reply gets its own", async () => {
    const server = await startServer("vllm");
    tamperOnce(server, (events) => events.splice(2, 99, { choices: [{ finish_reason: "abort" }] }));
    await (await serve([server])).ask();
    expect(new Set(seedsOf(server)).size).toBe(2);
  });

  const unseeded = { enable_deterministic_inference: false, launch_command: "--model-path base" };
  test.each([
    [unseeded, { top_p: 0.9 }, false],
    [unseeded, { top_k: 5 }, false],
    [unseeded, {}, true],
    [{ ...unseeded, enable_deterministic_inference: true }, { top_p: 0.9 }, true],
    [{ ...unseeded, launch_command: "--model-path base --random-seed 1" }, { top_p: 0.9 }, true],
    [{ ...unseeded, launch_command: "--config server.yaml" }, { top_p: 0.9 }, true],
    [{ router_manager: true }, { top_p: 0.9 }, true],
  ])("SGLang goes without only where one costs and is not needed: %j, %j", async (info, sampling, isSeeded) => {
    const server = await startServer(SGLANG);
    server.routes["/server_info"] = () => info;
    await sampleOn(await connectTo(server), sampling);
    expect(seedsOf(server)).toEqual([isSeeded ? expect.any(Number) : undefined]);
  });
});

describe("the prefix cache", () => {
  /** An SGLang whose cache is keyed by this field of the request, and by no other. */
  async function cachingBy(field) {
    const seen = new Set();
    const tamper = (events, { body, prompt }) => {
      for (const { meta_info: meta } of events) meta.cached_tokens = seen.has(body[field]) ? prompt.length - 1 : 0;
      seen.add(body[field]);
    };
    return startServer(SGLANG, { tamper });
  }

  test.each(["cache_salt", "extra_key"])(
    "is salted on an SGLang that reads only %s, after one trial",
    async (field) => {
      const server = await cachingBy(field);
      const { ask, resume } = await serve([server]);
      await ask();
      await resume(1);
      for (const _ of "abc") expect((await ask()).row.prefix_cache).toBe("salted");
      const salts = server.calls.map(({ body }) => body[field]);
      expect(salts.map((salt) => salts.indexOf(salt))).toEqual([0, 1, 1, 3, 1]);
      expect(server.calls[3].sampling.max_tokens).toBe(1);
    },
  );

  test("that ignores the salt gives no row, unless the trainer flushes it", async () => {
    const server = await cachingBy("nothing");
    const { ask, resume } = await serve([server]);
    await ask();
    await resume(1);
    expect(await ask()).toMatchObject(refusedWith("ignores the salt"));
    expect(await cli(["check", ...flagsFor([server])])).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("ignores the salt"),
    });
    expect((await (await serve([server], ["--prefix-cache", "flushed"])).ask()).row.prefix_cache).toBe("flushed");
  });

  test("is not shared with an earlier run, whose weights may have been others", async () => {
    const server = await startServer("vllm");
    for (const _ of "ab") await (await serve([server])).ask();
    expect(new Set(server.calls.map(({ body }) => body.cache_salt)).size).toBe(2);
  });

  describe("of llama.cpp", () => {
    const policy = () => "a".repeat(100);
    const reuse = (server) => server.calls.splice(0).map(({ body }) => [body.cache_prompt, body.id_slot]);
    const [FREELY, NOT, OWN_SLOT] = [
      [true, undefined],
      [false, undefined],
      [true, 2],
    ];

    test("is used freely until an update, and then only within a reply", async () => {
      const server = await startServer("llamacpp", { policy });
      const { ask, resume } = await serve([server]);
      await ask();
      expect(reuse(server)).toEqual([FREELY, FREELY]);
      await resume(1);
      expect((await ask()).row.prefix_cache).toBe("salted");
      expect(reuse(server)).toEqual([NOT, OWN_SLOT]);
    });

    test("is never trusted on a server with adapters, nor in a slot that was refilled", async () => {
      const tamper = ([reply], { body }) => body.cache_prompt && Object.assign(reply.timings, { cache_n: 5 });
      const server = await startServer("llamacpp", { policy, tamper });
      server.routes["/lora-adapters"] = () => [{ id: 0, scale: 1 }];
      const { row } = await (await serve([server])).ask();
      expect([row.response_ids, reuse(server)]).toEqual([
        [...spelled(policy()), END],
        [NOT, OWN_SLOT, NOT],
      ]);
    });
  });
});

describe("an adapter on SGLang", () => {
  const TUNED = { id: "tuned", parent: "base" };

  test("is asked for by name, though the server was loading at the start", async () => {
    const server = await startServer(SGLANG, { dead: true });
    const { ask } = await serve([server], ["--engine-model", "tuned", "--context-length", "2000"]);
    server.dead = false;
    delete server.routes["/v1/models"];
    expect(await ask()).toMatchObject(refusedWith("404"));
    Object.assign(server.routes, listing(BASE));
    expect(await ask()).toMatchObject(refusedWith("serves only base"));
    Object.assign(server.routes, listing(BASE, TUNED));
    expect((await ask()).status).toBe(200);
    expect(server.calls.map(({ body }) => body.lora_path)).toEqual(["tuned"]);
  });

  test("must be on the same base in every replica", async () => {
    const servers = [await startServer(SGLANG), await startServer(SGLANG, { model: "tuned" })];
    Object.assign(servers[0].routes, listing(BASE, TUNED));
    const { url } = await serve([servers[0]], ["--engine-model", "tuned"]);
    const response = await post(`${url}/engines`, { url: servers[1].url }, admin);
    expect(await response.text()).toContain("its tuned is a whole model, and not an adapter on base");
  });
});

describe("a replica that restarts between two calls", () => {
  test.each([
    [SGLANG, "model", () => ({ model: "other" }), "serves only other"],
    ["llamacpp", "model", () => ({ model: "other" }), "serves only other"],
    ["vllm", "tokenizer", ({ routes }) => ({ routes: { ...routes, ...OTHER_TOKENIZER } }), "Tokenizer: at"],
    ["vllm", "context", () => ({ context: 100 }), "context length is 100"],
  ])("as %s with another %s gets no call, until it is put right", async (name, _, change, failure) => {
    const server = await startServer(name);
    const { model, routes, context } = server;
    const { ask, engines } = await serve([server]);
    await ask();
    await server.restart(change(server));
    expect(await ask()).toMatchObject(refusedWith(failure));
    expect([server.calls.length, await engines()]).toMatchObject([1, [{ state: "unfit" }]]);
    await server.restart({ model, routes, context });
    expect((await ask()).status).toBe(200);
  });

  test("behind a proxy that keeps its connections loses its session to another", async () => {
    const servers = [await startServer(SGLANG), await startServer(SGLANG)];
    const { url, engines } = await serve(servers);
    const session = await openSession(url);
    const reply = await session.chat([user("go")]);
    servers[0].model = "other";
    await session.chat([user("go"), reply, user("more")]);
    expect(servers.map(({ calls }) => calls.length)).toEqual([1, 1]);
    expect(await engines()).toMatchObject([{ state: "unfit" }, { state: "up" }]);
  });
});

describe("an SGLang that takes the name of each checkpoint that it loads", () => {
  async function startReporting(info) {
    const server = await startServer(SGLANG, { startedIn: 31.25, asked: 0 });
    server.routes["/server_info"] = () => ({ ...info(server), asked: server.asked++ });
    return server;
  }
  const withLatestName = ({ model, startedIn }) => ({
    served_model_name: model,
    startup_time: { load_weight: startedIn },
  });

  test.each([
    ["its name at launch", ({ launchedAs = "served" }) => ({ served_model_name: launchedAs })],
    ["its latest name", withLatestName],
  ])("and reports %s keeps its calls, until it restarts with another model", async (_, info) => {
    const server = await startReporting(info);
    const { ask, engines, pause, resume } = await serve([server]);
    for (const step of [1, 2]) {
      await pause();
      server.model = `/checkpoints/${step}`;
      await resume(step);
      expect((await ask()).status).toBe(200);
    }
    // With no connection left it is checked in full.
    await server.restart({});
    expect((await ask()).status).toBe(200);
    const { asked } = server;
    for (const _ of "abcdef") await ask();
    expect(server.asked - asked).toBeLessThan(4);

    await server.restart({ model: "other", launchedAs: "other", startedIn: 29.5 });
    expect(await ask()).toMatchObject(refusedWith("serves only other"));
    expect(await engines()).toMatchObject([{ state: "unfit" }]);
  });

  test("does not stand in for an adapter that it has unloaded", async () => {
    const server = await startReporting(withLatestName);
    Object.assign(server.routes, listing(BASE, { id: "adapter", parent: "base" }));
    const { ask } = await serve([server], ["--engine-model", "adapter"]);
    expect((await ask()).status).toBe(200);
    Object.assign(server.routes, listing(BASE));
    expect(await ask()).toMatchObject(refusedWith("serves only base"));
  });
});

describe("a replica's tokenizer", () => {
  test("is compared by serve, and by POST /engines", async () => {
    const [sound, other] = [await startServer("vllm"), await startServer("vllm")];
    Object.assign(other.routes, OTHER_TOKENIZER);
    const response = await post(`${(await serve([sound])).url}/engines`, { url: other.url }, admin);
    expect([response.status, await response.text()]).toEqual([400, expect.stringContaining("Tokenizer: at")]);
    expect(await cli(["serve", "--port", "0", ...flagsFor([sound, other])])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(`${other.url}: Tokenizer: at`),
    });
  });

  test("is not asked for again and again, nor needed where the server has none", async () => {
    const server = await startServer("vllm");
    let asked = 0;
    server.routes["/tokenize"] = () => ({ error: { code: 400, message: `no tokenizer (${++asked})` } });
    const { ask } = await serve([server]);
    for (const _ of "abcdef") expect((await ask()).status).toBe(200);
    expect(asked).toBeLessThan(5);
  });
});

describe("a busy engine", () => {
  test.each([
    ["vllm", { error: { code: 503, message: "paused" } }],
    ["vllm", { error: { code: 429, message: "slow down" } }],
    [SGLANG, { meta_info: { finish_reason: { type: "abort", status_code: 503, message: "The queue is full." } } }],
  ])("%s that says so inside a stream is asked for the rest (%#)", async (name, event) => {
    const server = await startServer(name);
    tamperOnce(server, (events) => events.splice(2, 99, event));
    const { ask, engines } = await serve([server]);
    const { row, faults } = await ask();
    expect([row.response_ids, faults, await engines()]).toMatchObject([
      [...spelled("hello"), END],
      [],
      [{ state: "up" }],
    ]);
    expectTrueLogprobs(row.prompt_ids, row.response_ids, row.response_logprobs);
  });

  test("is waited for, and the call then has the new weights' version and salt", async () => {
    const server = await startServer("vllm");
    const { ask, resume } = await serve([server]);
    await resume(1);
    server.tamper = (events) => events.splice(0, 99, { error: { code: 503, message: "paused" } });
    const answer = ask();
    await eventually(() => expect(server.calls.length).toBeGreaterThan(2));
    await resume(2);
    server.tamper = undefined;
    expect((await answer).row).toMatchObject({ min_version: 2, max_version: 2 });
    expect(server.calls.at(-1).body.cache_salt).not.toBe(server.calls[0].body.cache_salt);
  });

  test("that outlasts the agent's patience leaves it no reward", async () => {
    const server = await startServer("vllm");
    server.tamper = (events) => events.splice(0, 99, { error: { code: 503, message: "paused" } });
    const { request, alarms, finalize } = await startSession({ client: await connectTo(server) });
    const patience = new AbortController();
    const call = request([user("go")], { signal: patience.signal }).catch(() => undefined);
    await eventually(() => expect(server.calls.length).toBeGreaterThan(1));
    vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 10_000, shouldAdvanceTime: true });
    onTestFinished(() => void vi.useRealTimers());
    patience.abort();
    await call;
    await eventually(() => expect(alarms.join()).toMatch(/had been busy for \d+ s when the agent gave up/));
    expect((await finalize()).faults).toMatchObject([{ code: "engine_failed", recovered: false }]);
  });

  test.each([503, 429])("that answers %i until the timeout fails the call, and stays up", async (status) => {
    const server = await startServer("vllm");
    const { ask, engines } = await serve([server], ["--engine-timeout", "1"]);
    server.status = status;
    expect(await ask()).toMatchObject(refusedWith(`HTTP ${status}`));
    expect(await engines()).toMatchObject([{ state: "up" }]);
  });
});

describe("keep-alives with no token do not put off the timeout", () => {
  /** Serves the double's look-ups, and answers any generation with this text, again and again. */
  const dripping = (name, type, text) =>
    listen(
      createServer(async (request, response) => {
        const [path] = request.url.split("?");
        if (path === "/v1/models") return response.end(JSON.stringify({ data: [BASE] }));
        if (path !== (DOUBLES[name]?.route ?? "/v1/chat/completions")) return response.writeHead(404).end();
        response.writeHead(200, { "content-type": type });
        const timer = setInterval(() => response.write(text), 20);
        response.once("close", () => clearInterval(timer));
      }),
    );

  test.each([
    ["vllm", "text/event-stream", ": ping\n\n"],
    ["vllm", "text/event-stream", 'data: {"choices": [{"text": "", "token_ids": []}]}\n\n'],
    ["shim", "application/json", " "],
    ["openai", "text/event-stream", ": processing\n\n"],
    ["openai", "text/event-stream", 'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n'],
  ])("%s: %s %j", { timeout: 30_000 }, async (kind, type, text) => {
    const { ask } = await serve([{ kind, url: await dripping(kind, type, text) }], ["--engine-timeout", "1"]);
    expect(await ask()).toMatchObject(refusedWith("no token for 1 s"));
  });
});

test("a pause waits for an old vLLM's whole reply, since dropping it would favour short ones", async () => {
  const server = await startServer("vllm-generate, before it streamed");
  const { ask, pause, resume, weights } = await serve([server]);
  await resume(1);
  await ask();
  const held = gate();
  server.before = () => held;
  const answer = ask();
  await eventually(() => expect(server.calls).toHaveLength(2));
  const paused = pause();
  await eventually(async () => expect((await weights()).paused).toBe(true));
  held.open();
  await paused;
  await resume(2);
  expect([(await answer).row.max_version, server.calls.length]).toEqual([1, 2]);
});

describe("config.json", () => {
  const modelWith = (config) =>
    writeModel({ files: { "generation_config.json": "{}", "config.json": JSON.stringify(config) } });
  const STOP = idOf("<|endoftext|>");

  test("names ends of turn too, which leave the fingerprint as it is", async () => {
    const server = await startServer("vllm", { policy: () => [...spelled("hi"), STOP, ...spelled("user: more")] });
    const fingerprints = new Set();
    const folder = modelWith({});
    for (const [config, length] of [
      [{ eos_token_id: [idOf("h"), idOf("<think>"), -1] }, 14],
      [{ eos_token_id: [END, STOP] }, 3],
      [{ text_config: { eos_token_id: STOP } }, 3],
    ]) {
      writeFileSync(join(folder, "config.json"), JSON.stringify(config));
      const { url, ask } = await serve([server], [], folder);
      expect((await ask()).row.response_ids).toHaveLength(length);
      expect(server.calls.at(-1).sampling.stopIds).not.toContain(idOf("<think>"));
      fingerprints.add((await ok(fetch(`${url}/info`, { headers: admin }))).fingerprint);
    }
    expect([...fingerprints]).toEqual([expect.any(String)]);
  });

  test("tells a padding slot, which is a warning, from an id that the model cannot sample", async () => {
    const server = await startServer("vllm", { policy: () => [VOCAB_SIZE + 7] });
    const { ask } = await serve([server], [], modelWith({ vocab_size: VOCAB_SIZE + 8 }));
    expect(await ask()).toMatchObject({
      row: { response_ids: [VOCAB_SIZE + 7, END] },
      warnings: [{ code: "padding_token" }],
    });
    server.policy = () => [VOCAB_SIZE + 8];
    expect(await ask()).toMatchObject(refusedWith(`the id ${VOCAB_SIZE + 8}`));
  });
});
