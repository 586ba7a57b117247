import { describe, expect, onTestFinished, test } from "vitest";
import { connectEngine } from "../../../gateway/engines/kinds.js";
import { Pool } from "../../../gateway/engines/pool/pool.js";
import { auditRows } from "../../../gateway/tree/audit.js";
import { eventually } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { admin, eventsOf, ok, post, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { failOnLog } from "../../support/log.js";
import { DOUBLES, expectTrueLogprobs, startServer } from "../../support/servers.js";

const REPLY = "a reply of thirty tokens, or so";
const LENGTH = REPLY.length + 1;

async function setUp({ double = "vllm", server: given, ...options } = {}) {
  const server = given ?? (await startServer(double, { policy: () => REPLY }));
  const connect = (url) => connectEngine(server.kind, { url, timeoutMs: 60_000, logprobsMode: "unknown" });
  failOnLog("is down");
  const client = await Pool.open([server.url], { connect });
  onTestFinished(() => client.close());
  const gateway = await startTestGateway({ client, ...options });
  const session = await gateway.session();
  async function finish(which = session) {
    const result = await which.finalize();
    expect(auditRows(result.trajectories, gateway.store.turns(which.session_id)).problems).toEqual([]);
    for (const row of result.trajectories)
      expectTrueLogprobs(row.prompt_ids, row.response_ids, row.response_logprobs, row.response_mask);
    return { ...result, row: result.trajectories.at(-1) };
  }
  return { ...gateway, ...session, ...weightsOf(gateway.url), server, finish };
}

/** Holds the engine's next reply after `count` tokens. */
function holdAfter(server, count) {
  const hold = gate();
  server.before = (_, at) => {
    if (at !== count) return undefined;
    server.before = undefined;
    return hold;
  };
  return hold;
}

/** Starts a streamed call, and returns once the agent has had `text`. */
async function streamUntil(request, messages, text) {
  const reader = (await request(messages, { stream: true })).body.pipeThrough(new TextDecoderStream()).getReader();
  let wire = "";
  const content = () =>
    eventsOf(wire)
      .map(({ choices }) => choices[0].delta.content ?? "")
      .join("");
  while (!content().startsWith(text)) wire += (await reader.read()).value;
  return async () => {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) wire += chunk.value;
    return { content: content(), finishes: eventsOf(wire).flatMap(({ choices }) => choices[0].finish_reason ?? []) };
  };
}

function abortAfter(server, count, event = { choices: [{ finish_reason: "abort" }] }) {
  server.tamper = (events) => {
    server.tamper = undefined;
    events.splice(count, 999, event);
  };
}

const spans = (...triples) => triples.map(([start, end, version]) => ({ start, end, version }));

describe("a pause", () => {
  test.each(Object.keys(DOUBLES).filter((name) => DOUBLES[name].events))(
    "fault 31: interrupts a reply on %s, and the agent sees one whole reply",
    async (double) => {
      const { server, request, pause, resume, finish } = await setUp({ double });
      await resume(1);
      holdAfter(server, 7);
      const rest = await streamUntil(request, [user("go")], "a reply");
      expect(await pause()).toEqual({ paused: true, version: 1, resumes: 1 });
      await eventually(() => expect(server.calls[0].dropped).toBe(true));
      expect(server.calls).toHaveLength(1);

      await resume(2);
      expect(await rest()).toEqual({ content: REPLY, finishes: ["stop"] });
      const [first, second] = server.calls;
      expect(second.prompt).toEqual([...first.prompt, ...first.tokens.slice(0, 7).map(({ id }) => id)]);
      expect(second.sampling.max_tokens).toBe(first.sampling.max_tokens - 7);
      const { row, excluded, faults } = await finish();
      expect([row.version_spans, excluded, faults]).toEqual([spans([0, 7, 1], [7, LENGTH, 2]), [], []]);
    },
  );

  test("holds new calls with keep-alives, and finalize ends them", async () => {
    const { server, request, pause, resume, session, finish } = await setUp({ keepAliveMs: 5 });
    const other = await session();
    await pause();
    const held = await request([user("go")], { stream: true });
    const cancelled = await other.request([user("go")], { stream: true });
    await other.finalize();
    expect(await cancelled.text()).toContain("session_closed");
    expect(server.calls).toEqual([]);
    await resume("step-1");
    expect(await held.text()).toContain("[DONE]");
    expect((await finish()).row.version_spans).toEqual(spans([0, LENGTH, "step-1"]));
  });

  test("after the last token asks the engine for nothing more", async () => {
    const { server, request, pause, finish } = await setUp();
    // The end token and the text before it come in one event, so that the agent's side shows their arrival.
    server.tamper = (events) => {
      const [last, end] = events.splice(LENGTH - 2, 2).map(({ choices }) => choices[0]);
      events.splice(LENGTH - 2, 0, { choices: [last, end] });
    };
    holdAfter(server, LENGTH - 1);
    const rest = await streamUntil(request, [user("go")], REPLY);
    await pause();
    expect(await rest()).toEqual({ content: REPLY, finishes: ["stop"] });
    expect([server.calls.length, (await finish()).row.response_ids.length]).toEqual([1, LENGTH]);
  });

  test("and the version survive a restart", async () => {
    const first = await setUp();
    await first.resume(5);
    await first.chat([user("go")]);
    await first.pause();
    await first.close();
    const second = await setUp({ server: first.server, folder: first.folder });
    expect(await second.weights()).toEqual({ paused: true, version: 5, resumes: 1 });
    const result = await ok(post(`${second.url}/sessions/${first.session_id}/finalize`, {}, admin));
    expect([result.trajectories[0].version_spans, result.oldest_resumes]).toEqual([spans([0, LENGTH, 5]), 1]);

    await second.close();
    const other = await setUp({ server: first.server, folder: first.folder, modelName: "another" });
    expect(await other.weights()).toEqual({ paused: true, version: null, resumes: 2 });
  });

  test("that outlasts the agent's patience is our fault, even if tokens have come since", async () => {
    const { server, request, pause, resume, status } = await setUp({ stallMs: 300 });
    const patience = new AbortController();
    await pause();
    const held = streamUntil(
      (messages, more) => request(messages, { ...more, signal: patience.signal }),
      [user("go")],
      "a reply",
    );
    await new Promise((resolve) => setTimeout(resolve, 1500));
    holdAfter(server, 7);
    await resume(1);
    await held;
    patience.abort();
    const fault = { code: "engine_failed", message: expect.stringContaining("paused"), recovered: false };
    await eventually(async () => expect((await status()).faults).toEqual([fault]));
  });
});

describe("an engine's abort", () => {
  test("fault 31: is held while the engine is away, and goes on at the new version", async () => {
    const { server, url, chat, pause, resume, finish, alarms } = await setUp();
    await resume(1);
    abortAfter(server, 7);
    server.before = (_, at) => Object.assign(server, { status: at === 7 && 502 });
    const reply = chat([user("go")]);
    await eventually(async () => {
      const { engines } = await ok(fetch(`${url}/engines`, { headers: admin }));
      expect(engines[0].failure).toContain("502");
    });
    await pause();
    Object.assign(server, { status: undefined, before: undefined });
    await resume(2);
    expect((await reply).content).toBe(REPLY);
    expect([(await finish()).row.version_spans, alarms.length]).toEqual([spans([0, 7, 1], [7, LENGTH, 2]), 0]);
  });

  test("on SGLang is continued too", async () => {
    const { server, chat, finish } = await setUp({ double: "sglang, incremental" });
    abortAfter(server, 7, { meta_info: { finish_reason: { type: "abort", message: "Aborted" } } });
    expect((await chat([user("go")])).content).toBe(REPLY);
    expect([(await finish()).row.version_spans, server.calls.length]).toEqual([spans([0, LENGTH, null]), 2]);
  });

  test("that never ends fails the call in time", async () => {
    const { server, request, finish } = await setUp({ abortPatienceMs: 100 });
    server.tamper = (events) => events.splice(0, 999, { choices: [{ finish_reason: "abort" }] });
    expect((await request([user("go")])).status).toBe(502);
    expect(server.calls.length).toBeGreaterThan(1);
    expect(await finish()).toMatchObject({ trajectories: [], faults: [{ code: "engine_failed", recovered: false }] });
  });
});

describe("versions", () => {
  test("fault 33: a row has a span for each, with the least and the greatest", async () => {
    const { server, chat, request, pause, resume, finish } = await setUp();
    await resume(3);
    const messages = [user("go")];
    messages.push(await chat(messages), user("more"));
    holdAfter(server, 7);
    const rest = await streamUntil(request, messages, "a reply");
    for (const version of [4, 5]) {
      holdAfter(server, 0);
      await pause();
      if (version === 5) server.before = undefined;
      await resume(version);
      await eventually(() => expect(server.calls).toHaveLength(version - 1));
    }
    await rest();
    const { row } = await finish();
    const second = row.response_ids.length - LENGTH;
    expect(row).toMatchObject({ min_version: 3, max_version: 5 });
    expect(row.version_spans).toEqual(spans([0, LENGTH, 3], [second, second + 7, 3], [second + 7, second + LENGTH, 5]));
  });

  test("fault 33: one is unknown before any is announced, and across a resume with no pause", async () => {
    const { server, chat, request, resume, finish } = await setUp();
    const messages = [user("go")];
    messages.push(await chat(messages), user("more"));
    await resume(1);
    const hold = holdAfter(server, 7);
    const rest = await streamUntil(request, messages, "a reply");
    await resume(2);
    hold.open();
    await chat([...messages, { role: "assistant", content: (await rest()).content }, user("last")]);
    const { row, oldest_resumes } = await finish();
    expect(row.version_spans.map(({ version }) => version)).toEqual([null, null, 2]);
    expect([row.min_version, row.max_version, oldest_resumes]).toEqual([null, null, 0]);
  });

  test("a repeated pause or resume counts once, and a rollback counts", async () => {
    const { pause, resume } = await setUp();
    const counts = [];
    for (const call of [pause, pause, 1, 1, "1", 1, pause, 1])
      counts.push((await (call === pause ? pause() : resume(call))).resumes);
    expect(counts).toEqual([0, 0, 1, 1, 2, 3, 3, 4]);
  });

  test("the routes need the admin key, and a version", async () => {
    const { url, weights } = await setUp();
    for (const route of ["pause", "resume"])
      expect((await post(`${url}/weights/${route}`, { version: 1 })).status).toBe(401);
    for (const body of [{}, { version: null }, { version: "" }, { version: [1] }, '{"version": 1e999}'])
      expect((await post(`${url}/weights/resume`, body, admin)).status).toBe(400);
    expect(await weights()).toEqual({ paused: false, version: null, resumes: 0 });
  });
});

describe("fault 32: the prefix cache", () => {
  async function saltsOver(versions, options) {
    const { server, session, resume, finish } = await setUp(options);
    const recorded = new Set();
    for (const version of versions) {
      await resume(version);
      const fresh = await session();
      await fresh.chat([user("the same prompt")]);
      recorded.add((await finish(fresh)).row.prefix_cache);
    }
    const salts = server.calls.map(({ body }) => body.cache_salt);
    return { salts, recorded: [...recorded] };
  }

  test.each(["vllm", "vllm-generate", "sglang, cumulative"])("on %s has a new salt at each update", async (double) => {
    const { salts, recorded } = await saltsOver([1, 1, 2, 1], { double });
    expect(salts.map((salt) => salts.indexOf(salt))).toEqual([0, 0, 2, 3]);
    expect([salts[0], recorded]).toEqual([expect.stringMatching(/^\w{32}$/), ["salted"]]);
  });

  test.each([
    ["flushed", { cacheIsFlushed: true }, undefined],
    ["unsalted", { double: "shim" }, expect.any(String)],
  ])("is recorded as %s when no salt has an effect", async (rule, options, salt) => {
    expect(await saltsOver([1], options)).toEqual({ salts: [salt], recorded: [rule] });
  });

  test("an interrupted reply does not go on from the old weights' cache", async () => {
    const { server, request, pause, resume } = await setUp();
    await resume(1);
    holdAfter(server, 7);
    const rest = await streamUntil(request, [user("go")], "a reply");
    await pause();
    await resume(2);
    await rest();
    expect(new Set(server.calls.map(({ body }) => body.cache_salt)).size).toBe(2);
  });
});
