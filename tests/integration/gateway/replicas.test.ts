import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../../gateway/engines/pool/pool.js";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { cli, eventually, exported, startServe } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { admin, ok, openSession, post, startTestGateway, user } from "../../support/gateway.js";
import { logged } from "../../support/log.js";
import { bash, END, spelled, textOf, writeModel } from "../../support/model.js";
import { play, replies, task } from "../../support/runner.js";
import { connectTo, PROMPT, sampleOn } from "../../support/sampling.js";
import { scratch } from "../../support/scratch.js";
import { DOUBLES, expectTrueLogprobs, startServer } from "../../support/servers.js";

const REPLY = "one 日本語 two ".repeat(6);
const WHOLE = [...spelled(REPLY), END];

const startServers = (count, name = "vllm", settings = {}) =>
  Promise.all(Array.from({ length: count }, () => startServer(name, { policy: () => REPLY, ...settings })));

async function openPool(servers, { timeoutMs = 60_000, ...options } = {}) {
  const alarms = logged("warn");
  const pool = await Pool.open(
    servers.map(({ url }) => url),
    {
      connect: (url) => connectTo({ kind: servers[0].kind, url }, { timeoutMs }),
      probeEveryMs: 3_600_000,
      ...options,
    },
  );
  onTestFinished(() => pool.close());
  /** Makes a call, and gives the indexes of the servers that heard of it. */
  const route = async (sessionId) => {
    const before = servers.map(({ calls }) => calls.length);
    await sampleOn(pool, { sessionId });
    return servers.flatMap(({ calls }, at) => (calls.length > before[at] ? [at] : []));
  };
  return { pool, alarms, route, column: (name) => pool.list().map((replica) => replica[name]) };
}

const cutAt = (index) => (call, at) => at === index && call.cut();

test("fault 36: a new session goes to the least loaded replica, stays, moves on failure, and is released", async () => {
  const servers = await startServers(4);
  const { pool, route, column, alarms } = await openPool(servers);
  const [slow] = servers;
  const slowness = gate();
  slow.before = () => slowness;
  const stuck = sampleOn(pool, { sessionId: "stuck" });
  await eventually(() => expect(slow.calls).toHaveLength(1));

  for (let round = 0; round < 3; round++) {
    for (const order of ["abc", "cab"])
      for (const id of order) expect(await route(id)).toEqual([1 + "abc".indexOf(id)]);
    expect(column("sessions")).toEqual([1, 1, 1, 1]);
    for (const id of "abc") pool.release(id);
  }

  slow.dead = true;
  slowness.open();
  expect((await stuck).ids).toEqual(WHOLE);
  expect([await route("stuck"), await route("d"), await route("e"), await route("f")]).toEqual([[1], [2], [3], [1]]);
  expect(column("state")).toEqual(["down", "up", "up", "up"]);
  expect(alarms).toEqual([expect.stringContaining(`${slow.url} is down`)]);
});

test("an abandoned session stops counting, and one with a call running does not", async () => {
  const servers = await startServers(2);
  const { pool, route, column } = await openPool(servers);
  await route("abandoned");
  const held = gate();
  servers[1].before = () => held;
  const running = sampleOn(pool, { sessionId: "running" });
  expect(column("sessions")).toEqual([1, 1]);
  vi.setSystemTime(Date.now() + 11 * 60_000);
  onTestFinished(() => vi.useRealTimers());
  expect(column("sessions")).toEqual([0, 1]);
  held.open();
  await running;
});

describe("a reply whose replica fails", () => {
  test.each(Object.keys(DOUBLES).filter((name) => DOUBLES[name].events || name === "llamacpp"))(
    "is continued twice over on %s, under its first prompt's digest",
    async (name) => {
      const servers = await startServers(3, name);
      // llama.cpp's replies are not streams, and its second call is for the first split character.
      for (const server of servers.slice(0, 2))
        server.before = (call, at) => (name === "llamacpp" ? server.calls.length === 3 : at === 5) && call.cut();
      const sampled = await sampleOn((await openPool(servers)).pool, { max_tokens: 60 });
      const ids = WHOLE.slice(0, 60);
      expect(sampled).toMatchObject({
        ids,
        finishReason: "length",
        promptDigest: promptDigest(JSON.stringify(PROMPT)),
      });
      expectTrueLogprobs(PROMPT, ids, sampled.logprobs);
      const { prompt, sampling } = servers[2].calls[0];
      const done = prompt.length - PROMPT.length;
      expect(done).toBeGreaterThan(5);
      expect([prompt, sampling.max_tokens]).toEqual([[...PROMPT, ...ids.slice(0, done)], 60 - done]);
    },
  );

  test.each(
    Object.entries({
      "is gone": { dead: true },
      "answers 503": { status: 503 },
      "falls silent": { before: (_, at) => at === 3 && gate() },
      "ends its stream early": { tamper: (events) => events.splice(3) },
      aborts: { tamper: (events) => events.splice(3, 999, { choices: [{ finish_reason: "abort" }] }) },
      "reports its own failure": { tamper: (events) => events.splice(3, 999, { error: { code: 500 } }) },
    }),
  )("is whole when it %s", async (_, failure) => {
    const servers = await startServers(2);
    const { pool } = await openPool(servers, { timeoutMs: failure.before ? 2000 : 60_000 });
    Object.assign(servers[0], failure);
    const { ids, logprobs } = await sampleOn(pool);
    expect(ids).toEqual(WHOLE);
    expectTrueLogprobs(PROMPT, ids, logprobs);
  });

  test.each([
    [500, WHOLE.length, "stop"],
    [4, 4, "length"],
  ])("after its last token is not continued (max_tokens %i)", async (max_tokens, length, finishReason) => {
    const servers = await startServers(2);
    servers[0].before = cutAt(length);
    const sampled = await sampleOn((await openPool(servers)).pool, { max_tokens });
    expect([sampled.ids, sampled.finishReason, servers[1].calls]).toEqual([WHOLE.slice(0, length), finishReason, []]);
  });

  test.each([
    [
      "a bad logprob",
      { tamper: (events) => events[2].choices[0].logprobs.token_logprobs.fill(null) },
      "invalid logprobs",
    ],
    ["a lost event and then a cut", { tamper: (events) => events.splice(2, 1), before: cutAt(5) }, "counted 4"],
    ["a refused request", { tamper: (events) => events.fill({ error: { code: 400, message: "bad ids" } }) }, "bad ids"],
    ["an error of the sink", { onId: () => expect.fail("the reader broke") }, "the reader broke"],
  ])("with %s is not papered over", async (_, { onId, ...failure }, message) => {
    const servers = await startServers(2);
    const { pool } = await openPool(servers);
    Object.assign(servers[0], failure);
    await expect(sampleOn(pool, { onId })).rejects.toThrow(message);
    expect(servers[1].calls).toEqual([]);
  });

  test.each([3, WHOLE.length])("goes on at a lone replica that cuts each request after %i tokens", async (count) => {
    const [server] = await startServers(1, "vllm", { before: cutAt(count) });
    const { ids, logprobs } = await sampleOn((await openPool([server])).pool);
    expect([ids, server.calls.length]).toEqual([WHOLE, Math.ceil(WHOLE.length / count)]);
    expectTrueLogprobs(PROMPT, ids, logprobs);
  });

  test("fails once each replica has had a try that gave no token, and the next call tries them again", async () => {
    const servers = await startServers(2, "vllm", { before: cutAt(0) });
    const { pool } = await openPool(servers);
    await expect(sampleOn(pool)).rejects.toMatchObject({ code: "engine_failed" });
    expect(servers.map(({ calls }) => calls.length)).toEqual([1, 1]);
    servers[0].before = undefined;
    expect((await sampleOn(pool)).ids).toEqual(WHOLE);
  });
});

test("a cancelled call is no failure of its replica", async () => {
  const cancel = new AbortController();
  const servers = await startServers(2, "vllm", { before: () => cancel.abort() ?? gate() });
  const { pool, column } = await openPool(servers);
  await expect(sampleOn(pool, { signal: cancel.signal })).rejects.toThrow("aborted");
  expect([column("state"), servers[1].calls]).toEqual([["up", "up"], []]);
});

test("a lone replica's failure is the call's, and the next call tries it at once", async () => {
  const [server] = await startServers(1, "vllm", { before: cutAt(0) });
  const { pool, alarms } = await openPool([server]);
  await expect(sampleOn(pool)).rejects.toMatchObject({ code: "engine_failed" });
  server.before = undefined;
  expect([(await sampleOn(pool)).ids, server.calls.length, alarms]).toEqual([WHOLE, 2, []]);
});

test.each([
  [{ model: "other" }, "serves only other"],
  [{ context: 100 }, "context length is 94"],
])("a replica comes back once it is healthy, but not with %j", async (change, failure) => {
  const servers = await startServers(2, "sglang, incremental");
  const { pool, route, column } = await openPool(servers, { probeEveryMs: 10 });
  servers[0].status = 500;
  expect(await route("moved")).toEqual([1]);

  Object.assign(servers[0], { status: null, ...change });
  await eventually(() =>
    expect(pool.list()[0]).toMatchObject({ state: "unfit", failure: expect.stringContaining(failure) }),
  );
  servers[1].status = 500;
  await expect(route("with no other left")).rejects.toThrow("HTTP 500");
  expect(servers[0].calls).toEqual([]);

  for (const server of servers) Object.assign(server, { status: null, model: "served", context: 4096 });
  await eventually(() => expect(column("state")).toEqual(["up", "up"]));
  expect([await route("new"), await route("moved")]).toEqual([[0], [1]]);
});

test("replicas must serve one model, and the shortest context counts", async () => {
  const servers = await startServers(3);
  servers[1].context = 1000;
  expect((await openPool(servers)).pool.contextLength).toBe(1000);
  await expect(openPool([servers[0], { url: `${servers[0].url}/v1/` }])).rejects.toThrow("listed already");
  servers[2].model = "other";
  await expect(openPool(servers)).rejects.toThrow(`${servers[2].url}: it serves other, and the others served`);
});

const serveOn = (urls, store = scratch()) =>
  startServe(["--model", writeModel(), "--store", store, ...urls.flatMap((url) => ["--engine", url])]);

describe("/engines", () => {
  const client = (url) => ({
    list: async () => (await ok(fetch(`${url}/engines`, { headers: admin }))).engines,
    add: (body) => post(`${url}/engines`, body, admin),
    remove: (id) => fetch(`${url}/engines/${id}`, { method: "DELETE", headers: admin }),
  });

  test("a replica is added, and another drained and removed, while a session runs", async () => {
    const [old, fresh] = await startServers(2);
    const { url } = await serveOn([old.url]);
    const { list, add, remove } = client(url);
    const session = await openSession(url);
    const held = gate();
    old.before = () => held;
    const reply = session.chat([user("first")]);
    await eventually(() => expect(old.calls).toHaveLength(1));

    expect(await ok(add({ url: `${fresh.url.replace("//", "//me:hunter2@")}/v1?key=open-sesame` }))).toEqual({
      id: 2,
      engines: [
        { id: 1, url: old.url, state: "up", sessions: 1, calls: 1, failure: null },
        { id: 2, url: fresh.url, state: "up", sessions: 0, calls: 0, failure: null },
      ],
    });
    const removed = ok(remove(1));
    await eventually(async () => expect((await list())[0].state).toBe("draining"));
    expect((await remove(2)).status).toBe(400);
    await session.chat([user("second")]);
    expect([old.calls.length, fresh.calls.length, (await list()).length]).toEqual([1, 1, 2]);

    held.open();
    expect((await reply).content.trim()).toBe(REPLY.trim());
    expect([(await removed).engines, fresh.calls.length]).toMatchObject([[{ id: 2, sessions: 1 }], 1]);
    expect(await session.finalize()).toMatchObject({ faults: [] });
    expect(await list()).toMatchObject([{ sessions: 0 }]);
  });

  test("bad requests change nothing, and show no secret", async () => {
    const [first, other, short, broken, gone] = await startServers(5);
    Object.assign(other, { model: "other" });
    Object.assign(short, { context: 100 });
    Object.assign(broken, { status: 500 });
    gone.dead = true;
    const { url } = await serveOn([first.url]);
    const { list, add, remove } = client(url);
    const secretly = (server) => ({ url: `${server.url}?key=open-sesame` });
    for (const [body, message] of [
      [{}, "url: must be an http"],
      [{ url: "open-sesame" }, "url: must be an http"],
      [{ url: other.url, kind: "sglang" }, "kind"],
      [{ url: first.url }, "listed already"],
      [secretly(other), "it serves other"],
      [secretly(short), "context length is 100"],
      [secretly(broken), "HTTP 500"],
      [secretly(gone), "cannot be added"],
    ]) {
      const response = await add(body);
      const text = await response.text();
      expect([response.status, text]).toEqual([400, expect.stringContaining(message)]);
      expect(text).not.toContain("sesame");
    }
    for (const [id, status] of Object.entries({ 1: 400, 9: 404, one: 404 }))
      expect((await remove(id)).status).toBe(status);
    for (const [method, path] of Object.entries({ GET: "", POST: "", DELETE: "/1" }))
      expect((await fetch(`${url}/engines${path}`, { method })).status).toBe(401);
    expect(await list()).toMatchObject([{ id: 1, state: "up" }]);
  });

  test("an engine that is no pool says so", async () => {
    const { url } = await startTestGateway();
    expect((await fetch(`${url}/engines`, { headers: admin })).status).toBe(404);
  });
});

test("with four replicas, one slowed and one killed in mid-run, no episode is lost", async () => {
  const servers = await startServers(4, "vllm", { policy: replies(bash("echo 日本語"), bash("touch done")) });
  const [slow, doomed] = servers;
  slow.before = () => sleep(10);
  // In the middle of a reply.
  doomed.before = (_, at) => {
    doomed.dead ||= doomed.calls.length >= 2 && at === 20;
  };
  const store = scratch();
  const { url } = await serveOn(
    servers.map((server) => server.url),
    store,
  );
  const attempts = await play(task(), { gatewayUrl: url, n: 12, retries: 0, setup_concurrency: 6, concurrency: 6 });

  expect(attempts).toMatchObject(Array(12).fill({ outcome: "completed", reward: 1 }));
  const { engines } = await ok(fetch(`${url}/engines`, { headers: admin }));
  expect(engines).toMatchObject(["up", "down", "up", "up"].map((state) => ({ state, sessions: 0, calls: 0 })));
  expect(slow.calls.length).toBeGreaterThan(0);
  const prompts = servers.flatMap(({ calls }) => calls.map(({ prompt }) => textOf(prompt)));
  expect(
    prompts.filter((prompt) => !prompt.endsWith("assistant\n")),
    "no reply was continued",
  ).not.toEqual([]);

  const rows = (await exported(store, "--without-ledger")).flatMap(({ trajectories }) => trajectories);
  expect(rows).toMatchObject(Array(12).fill({ num_turns: 3 }));
  for (const row of rows)
    expectTrueLogprobs(row.prompt_ids, row.response_ids, row.response_logprobs, row.response_mask);
  expect((await cli(["audit", "--store", store])).code).toBe(0);
});

test("fault 36: a replica that is healthy by its own word, and sends no logprobs, takes no more sessions", async () => {
  const tamper = (events) => Object.assign(events[0].choices[0], { logprobs: null });
  const servers = [await startServer("vllm", { tamper }), await startServer("vllm")];
  const pool = await Pool.open(
    servers.map(({ url }) => url),
    { connect: (url) => connectTo({ kind: "vllm", url }), probeEveryMs: 60_000 },
  );
  onTestFinished(() => pool.close());
  await expect(sampleOn(pool, { sessionId: "0" })).rejects.toThrow("logprobs");
  for (const sessionId of "012345") await sampleOn(pool, { sessionId });
  expect(servers.map(({ calls }) => calls.length)).toEqual([1, 6]);
});
