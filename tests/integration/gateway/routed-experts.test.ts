// What the gateway makes of routes, whatever the wire format. Each engine's own tests have that.
import fc from "fast-check";
import { expect, test } from "vitest";
import { sessionResultSchema } from "../../../common/api.js";
import { EngineAborted } from "../../../gateway/engines/engine.js";
import { auditSession } from "../../../gateway/store/audit.js";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { gate } from "../../support/engine.js";
import { ok, post, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { END, textOf, unmerged, writeModel } from "../../support/model.js";
import { replayOf } from "../../support/replay.js";

const [LAYERS, TOP_K] = [2, 2];
const FORMAT = { response_format: { type: "json_object" }, tools: [] };
const modelWith = (experts) =>
  writeModel({
    files: {
      "config.json": JSON.stringify({ num_hidden_layers: LAYERS, num_experts_per_tok: TOP_K, num_experts: experts }),
    },
  });

/**
 * A position's first layer names it and its id, and its second names the request, as each logprob does. A plan is
 * `{text, breakAt, losesRoutes, hold, labels, tamper}`. With `hold`, it waits at `breakAt` to be interrupted.
 */
function routingEngine(experts) {
  const [plans, requests] = [[], []];
  async function generate(request, sink) {
    const { text = "ok", breakAt, losesRoutes, hold, labels, tamper = (routes) => routes } = plans.shift() ?? {};
    const number = requests.push(request);
    const whole = [...unmerged(text), END];
    const ids = [];
    sink.notePrompt(promptDigest(JSON.stringify([...request.promptIds])));
    for (const id of whole.slice(0, breakAt)) {
      if (request.interrupt.aborted) break;
      sink.push({ ids: [id], logprobs: [-number] });
      ids.push(id);
    }
    if (hold) await new Promise((resolve) => request.interrupt.addEventListener("abort", resolve) || hold.open());
    const read = [...request.promptIds, ...ids].slice(0, -1);
    const rows = read.map((id, at) => [at % experts, id % experts, number, experts - 1]).slice(request.routesFrom);
    if (labels) sink.noteVersions(labels);
    if (!losesRoutes) sink.noteRoutes({ experts: Int32Array.from(tamper(rows, read).flat()) });
    if (ids.length < whole.length) throw new EngineAborted("aborted");
    return "stop";
  }
  const facts = { modelName: "served", contextLength: 10_000, givesRoutes: true, takesSchema: true };
  return { ...facts, logprobsMode: () => "raw_logprobs", generate, close: async () => {}, plans, requests };
}

async function setUp({ experts = 200, engine = routingEngine(experts), ...options } = {}) {
  const settings = { client: engine, modelFolder: modelWith(experts), flags: { routed_experts: true } };
  const gateway = await startTestGateway({ ...settings, ...options });
  /** Every position has its own routes, and every trained token those of the request that sampled it. */
  async function finish(session, { store } = gateway) {
    const result = sessionResultSchema.parse(await session.finalize());
    expect(auditSession(store, store.session(session.session_id), result).problems).toEqual([]);
    for (const { prompt_ids, response_ids, response_mask, response_logprobs, routed_experts } of result.trajectories) {
      const read = [...prompt_ids, ...response_ids].slice(0, -1);
      const { dtype, shape, data } = routed_experts;
      expect([dtype, shape]).toEqual([experts > 256 ? "uint16" : "uint8", [read.length, LAYERS, TOP_K]]);
      const routes = experts > 256 ? new Uint16Array(new Uint8Array(data).buffer) : data;
      expect(read.map((_, at) => [routes[4 * at], routes[4 * at + 1], routes[4 * at + 3]])).toEqual(
        read.map((id, at) => [at % experts, id % experts, experts - 1]),
      );
      expect(response_mask.map((bit, at) => bit && routes[4 * (prompt_ids.length + at - 1) + 2])).toEqual(
        response_logprobs.map(Math.abs),
      );
    }
    return result;
  }
  return { ...gateway, ...weightsOf(gateway.url), engine, finish };
}

const stepArbitrary = fc.record({
  text: fc.constantFrom("a", "hello there", "one STOP two", ""),
  event: fc.constantFrom("none", "pause", "abort", "abort that loses routes", "unfit answer"),
  breakAt: fc.nat(4),
  goesBack: fc.nat(2),
});

test.each([200, 384])(
  "routes of %i experts stay aligned through branches, pauses, aborts and cuts",
  async (experts) => {
    const { engine, session: open, finish, pause, resume } = await setUp({ experts });
    let version = 0;
    const property = fc.asyncProperty(fc.array(stepArbitrary, { minLength: 1, maxLength: 6 }), async (steps) => {
      const session = await open();
      const messages = [];
      engine.requests.length = 0;
      for (const [at, { text, event, breakAt, goesBack }] of steps.entries()) {
        if (goesBack === 2) messages.splice(-2);
        messages.push(user(`step ${at}`));
        const hold = event === "pause" ? gate() : undefined;
        const plans = { none: [{ text }], "unfit answer": [{ text: `<think>\nhm\n</think>${text}` }, { text: "{}" }] };
        const broken = { text: `long${text}`, breakAt, hold, losesRoutes: event === "abort that loses routes" };
        engine.plans.splice(0, Infinity, ...(plans[event] ?? [broken, { text }]));
        const reply = session.chat(messages, event === "unfit answer" ? FORMAT : { tools: [], stop: ["STOP"] });
        if (hold) await hold.then(pause).then(() => resume(++version));
        messages.push(await reply);
      }
      await finish(session);
    });
    await fc.assert(property, { seed: 17, numRuns: 25 });
  },
);

test("only positions that are not held are asked for, also after a pause and a restart", async () => {
  const first = await setUp();
  const { engine, folder } = first;
  const session = await first.session();
  const hold = gate();
  engine.plans.push({ text: "abcdef", breakAt: 3, hold }, { text: "xyz" });
  const pending = session.chat([user("go")]);
  await hold.then(first.pause).then(() => first.resume(1));
  const reply = await pending;
  expect(reply.content).toBe("abcxyz");
  await first.close();

  const second = await setUp({ engine, folder, port: Number(new URL(first.url).port) });
  await expect.poll(() => fetch(`${first.url}/health`).then(({ ok }) => ok, String)).toBe(true);
  await session.chat([user("go"), reply, user("more")]);
  const { length } = engine.requests[0].promptIds;
  expect(engine.requests.map(({ routesFrom }) => routesFrom)).toEqual([0, length + 2, length + 6]);
  const { trajectories } = await second.finish(session);
  expect(trajectories.map((row) => row.version_spans.map(({ version }) => version))).toEqual([[null, 1, 1]]);
});

test("tokens whose routes were lost never reach the agent, and are counted", async () => {
  const { engine, session: open, finish } = await setUp();
  const session = await open();
  engine.plans.push({ text: "lost!", breakAt: 4, losesRoutes: true }, { text: "kept" });
  expect((await session.chat([user("go")])).content).toBe("kept");
  expect((await finish(session)).excluded).toEqual([{ reason: "overrun", tokens: 4 }]);
});

test("a stop sequence ends the engine's work at once", async () => {
  const { engine, session: open, finish } = await setUp();
  const session = await open();
  engine.plans.push({ text: "one STOP and much more" });
  await session.chat([user("go")], { stop: ["STOP"] });
  const { trajectories, excluded } = await finish(session);
  expect([textOf(trajectories[0].response_ids), excluded]).toEqual(["one STOP", []]);
});

test("a server that ignores the start, and sends every position, is understood", async () => {
  const { engine, session: open, finish } = await setUp();
  const session = await open();
  const tamper = (rows, read) => [...read.slice(rows.length).map(() => [1, 1, 1, 1]), ...rows];
  engine.plans.push({}, { tamper });
  await session.chat([user("go"), await session.chat([user("go")]), user("more")]);
  expect((await finish(session)).trajectories).toHaveLength(1);
});

test.each([
  ["none", { losesRoutes: true }, "asked for routed experts and gave none"],
  ["one too few", { tamper: (rows) => rows.slice(1) }, "were due"],
  ["zeros", { tamper: (rows) => rows.with(3, [0, 0, 0, 0]) }, "position 3 are all 0"],
  ["an expert that the model lacks", { tamper: (rows) => rows.with(0, [1, 2, 3, 200]) }, "expert 200"],
])("routes that are %s fail the call", async (_, plan, message) => {
  const { engine, session: open } = await setUp();
  const session = await open();
  engine.plans.push(plan);
  const response = await session.request([user("go")]);
  expect((await response.json()).error).toMatchObject({
    code: "engine_failed",
    message: expect.stringContaining(message),
  });
  expect((await session.finalize()).trajectories).toEqual([]);
});

test("the engine's own labels say which weights sampled each token", async () => {
  const { engine, session: open, finish, resume } = await setUp();
  await resume("7");
  const session = await open();
  const labels = [
    { version: 7, start: 0, end: 2 },
    { version: 8, start: 2, end: 5 },
  ];
  engine.plans.push({ text: "abcd", labels });
  await session.chat([user("go")]);
  expect((await session.status()).warnings).toMatchObject([{ code: "version_mismatch", count: 1 }]);
  expect((await finish(session)).trajectories[0].version_spans).toEqual([{ ...labels[0], version: "7" }, labels[1]]);
});

test("the audit finds routes that are shifted, cut or missing", async () => {
  const { session: open, finish, store } = await setUp();
  const session = await open();
  await session.chat([user("go"), await session.chat([user("go")]), user("more")]);
  const [row] = (await finish(session)).trajectories;
  const { data } = row.routed_experts;
  const problems = (routed_experts) =>
    auditSession(store, store.session(session.session_id), { trajectories: [{ ...row, routed_experts }] }).problems;
  const shifted = Uint8Array.from(data, (_, at) => data.at(at - 4));
  expect(problems({ ...row.routed_experts, data: shifted })).toEqual([expect.stringContaining("not what the engine")]);
  expect(problems({ ...row.routed_experts, data: data.subarray(4) })).toEqual([expect.stringContaining("in length")]);
  expect(problems(undefined)).toEqual(["row 0: it has no routed experts"]);
});

test("an engine with no routes is refused at the start, and a session cannot change its setting", async () => {
  await expect(setUp({ engine: { ...routingEngine(200), givesRoutes: false } })).rejects.toThrow("--routed-experts");
  const first = await setUp({ flags: {} });
  const { session_id } = await first.session();
  await first.close();
  const { url } = await setUp({ folder: first.folder });
  const call = post(`${url}/sessions/${session_id}/v1/chat/completions`, { model: "policy", messages: [user("go")] });
  await expect(ok(call)).rejects.toThrow("model_changed");
});

test.each([undefined, 1])("a replay keeps the routes of its recorded turns (fork: %s)", async (fork) => {
  const gateway = await setUp();
  const source = await gateway.session();
  const messages = [user("a"), await source.chat([user("a")]), user("b")];
  await source.chat(messages);
  const session = await replayOf(gateway, source, { fork });
  await session.chat([user("a")]);
  await session.chat([...messages, await session.chat(messages), user("c")]);
  expect((await gateway.finish(session)).trajectories).toMatchObject([{ num_turns: 3 }]);
  expect(gateway.engine.requests).toHaveLength(fork ? 4 : 3);
});
