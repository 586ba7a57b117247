// Routes and weight versions in each server's wire format, from an agent's call to the row.
import { describe, expect, test } from "vitest";
import { npyRoutes } from "../../../gateway/engines/reply-fields.js";
import { gate } from "../../support/engine.js";
import { user } from "../../support/gateway.js";
import { startOnDouble } from "../../support/gateway-on-double.js";
import { unmerged } from "../../support/model.js";
import { SAMPLED_WHILE_HELD as HELD } from "../../support/servers.js";
import { EXPERTS, trueRoutes } from "../../support/toy-model.js";

const STREAMS = ["vllm-generate", "sglang, cumulative", "sglang, cumulative and running ahead", "sglang, incremental"];
const REPLY = "one two STOP three";

const start = (name, settings, experts = EXPERTS) =>
  startOnDouble(name, { policy: () => REPLY, experts, ...settings }, { experts });

/** Holds the first call, once it has sampled a few tokens, until `until(call)`. */
function holdFirst(server, until = (call) => call.abortion) {
  const reached = gate();
  server.before = async (call, at) => {
    if (call !== server.calls[0] || at !== (call.body.stream ? HELD : 0)) return;
    reached.open();
    await until(call);
  };
  return reached;
}

/** `weightsAt(position)` are those that first read it. */
function expectRoutes({ prompt_ids, response_ids, routed_experts }, weightsAt = () => 0, experts = EXPERTS) {
  const read = [...prompt_ids, ...response_ids].slice(0, -1);
  const { dtype, shape, data } = routed_experts;
  expect(shape).toEqual([read.length, experts.layers, experts.topK]);
  expect([...(dtype === "uint8" ? data : new Uint16Array(new Uint8Array(data).buffer))]).toEqual(
    read.flatMap((id, at) => trueRoutes(at, id, weightsAt(at), experts)),
  );
}

const startsOf = ({ calls }) => calls.map(({ sampling }) => sampling.routesFrom);
const heldAfter = ({ prompt, tokens }) => prompt.length + tokens.length - 1;
const versionsOf = (row) => row.version_spans.map(({ version, start, end }) => [version, end - start]);

describe.each(["vllm", ...STREAMS])("%s", (name) => {
  test.each([200, 300])("gives a row its routes among %i experts, and is asked for none twice", async (count) => {
    const experts = { ...EXPERTS, count };
    const { server, chat, onlyRow } = await start(name, {}, experts);
    const messages = [];
    for (const weights of [0, 1, 2]) {
      server.weights = weights;
      messages.push(user("go"));
      messages.push(await chat(messages));
    }
    const ends = server.calls.map(heldAfter);
    expect(startsOf(server)).toEqual([0, ends[0], ends[1]]);
    expectRoutes(await onlyRow(), (at) => ends.findIndex((end) => at < end), experts);
  });

  test("is aborted by id for a pause, and each token keeps the routes that sampled it", async () => {
    const { server, chat, onlyRow, pause, resume } = await start(name);
    const reached = holdFirst(server);
    const reply = chat([user("go")]);
    await reached;
    await pause();
    server.weights = 1;
    await resume(1);
    expect((await reply).content).toBe(REPLY);
    const [first] = server.calls;
    expect([first.tokens.length, first.dropped]).toEqual([HELD, false]);
    expect(startsOf(server)).toEqual([0, heldAfter(first)]);
    expectRoutes(await onlyRow(), (at) => Number(at >= heldAfter(first)));
  });

  test("is told again when an abort has overtaken its request", async () => {
    const { server, chat, onlyRow, pause, resume } = await start(name);
    const route = Object.keys(server.routes).find((path) => path.includes("abort"));
    const abort = server.routes[route];
    let heard = 0;
    server.routes[route] = (...args) => (++heard > 2 ? abort(...args) : undefined);
    const reached = holdFirst(server);
    const reply = chat([user("go")]);
    await reached.then(pause).then(() => resume(1));
    await reply;
    expect([heard, server.calls[0].finish]).toEqual([3, "abort"]);
    expectRoutes(await onlyRow());
  });

  test("is waited for, with one warning, if it has no route to abort by", async () => {
    const { server, chat, onlyRow, pause, alarms } = await start(name);
    for (const path of Object.keys(server.routes)) if (path.includes("abort")) delete server.routes[path];
    const warned = () => alarms.filter((text) => text.includes("waits for the whole reply"));
    const reached = holdFirst(server, () => expect.poll(warned, { timeout: 20_000 }).toHaveLength(1));
    const reply = chat([user("go")]);
    await reached.then(pause);
    expect((await reply).content).toBe(REPLY);
    expect(server.calls).toHaveLength(1);
    expectRoutes(await onlyRow());
  });

  test.each([
    ["keeps the tokens of its own abort that has routes", false],
    ["samples again those of one that has none", true],
  ])("%s", async (_, losesRoutes) => {
    const { server, chat, onlyRow } = await start(name);
    holdFirst(server, (call) => {
      server.weights = 1;
      call.abort({ losesRoutes });
    });
    expect((await chat([user("go")])).content).toBe(REPLY);
    const kept = losesRoutes ? 0 : heldAfter(server.calls[0]);
    expect(startsOf(server)).toEqual([0, kept]);
    expectRoutes(await onlyRow(), (at) => Number(at >= kept));
  });

  test("has routes for a reply that a stop sequence ends", async () => {
    const { server, chat, onlyRow } = await start(name);
    const stopsAt = unmerged("one two STOP").length;
    server.before = (call, at) => (at > stopsAt ? call.abortion : undefined);
    expect((await chat([user("go")], { stop: ["STOP"] })).content).toBe("one two ");
    expect(server.calls.map(({ finish }) => finish)).toEqual([name === "vllm" ? "stop" : "abort"]);
    const row = await onlyRow();
    expect(row.response_ids).toHaveLength(stopsAt);
    expectRoutes(row);
  });

  test.each([
    ["no routes", () => null, "--enable-return-routed-experts"],
    ["a position too few", (routes) => routes.slice(1), "were due"],
    ["a position that it did not record", (routes) => routes.with(2, routes[2].fill(0)), "position 2 are all 0"],
  ])("fails the call on %s", async (_, change, said) => {
    const amend = (call) => Object.assign(call, { routes: change(call.routes) });
    const { failure } = await start(name, { amend });
    expect(await failure([user("go")])).toContain(said);
  });

  test.each([
    ["with routes", EXPERTS],
    ["without routes", null],
  ])("labels tokens with its own weight versions, %s", async (_, experts) => {
    const { server, chat, onlyRow, resume } = await start(name, { policy: () => "abcde" }, experts);
    await resume("announced");
    const messages = [user("go")];
    messages.push(await chat(messages), user("again"));
    server.amend = (call) => {
      call.versions = [
        { version: "7", start: 0, end: 2 },
        { version: "007", start: 2, end: 6 },
      ];
    };
    await chat(messages);
    expect(versionsOf(await onlyRow())).toEqual([
      ["announced", 6],
      [7, 2],
      ["007", 4],
    ]);
  });
});

test("vLLM is aborted by its older route where it lacks the newer", async () => {
  const { server, chat, pause, resume } = await start("vllm-generate");
  server.routes["/abort_requests"] = server.routes["/inference/v1/abort_requests"];
  server.routes["/inference/v1/abort_requests"] = undefined;
  const reached = holdFirst(server);
  const reply = chat([user("go")]);
  await reached.then(pause).then(() => resume(1));
  await reply;
  expect(server.calls.map(({ finish }) => finish)).toEqual(["abort", "stop"]);
});

test("a release of vLLM from before routes fails the call", async () => {
  const { failure } = await start("vllm-generate, before it streamed");
  expect(await failure([user("go")])).toContain("asked for routed experts and gave none");
});

test.each([
  ["under the same weights keeps its reply", ["1"], 1],
  ["for new weights samples its reply again", ["1", "2"], 2],
])("SGLang that retracts a request %s", async (_, labels, requests) => {
  const { server, chat, onlyRow } = await start("sglang, incremental");
  server.amend = (call) => {
    const versions = labels.map((version, start) => ({ version, start, end: start + 1 }));
    if (call === server.calls[0]) Object.assign(call, { retractions: 1, versions });
  };
  await chat([user("go")]);
  expect(startsOf(server)).toEqual(Array(requests).fill(0));
  expectRoutes(await onlyRow());
});

test("SGLang's router, which drops the request for routes, is named with its workers", async () => {
  const { server, failure } = await start("sglang, cumulative", { experts: null });
  server.routes["/workers"] = () => ({ workers: [{ url: "http://a.test:1" }, { url: "http://b.test:2" }] });
  expect(await failure([user("go")])).toMatch(/router.*workers' own URLs: http:\/\/a.test:1\/?, http:\/\/b.test:2/);
});

describe("a .npy file", () => {
  // NumPy's own, of `arange(-1, 3, dtype="int32").reshape(1, 2, 2)`.
  const file = Buffer.from(
    "k05VTVBZAQB2AHsnZGVzY3InOiAnPGk0JywgJ2ZvcnRyYW5fb3JkZXInOiBGYWxzZSwgJ3NoYXBlJzogKDEsIDIsIDIpLCB9ICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIAr/////AAAAAAEAAAACAAAA",
    "base64",
  );
  const changed = (from, to) => Buffer.from(file.toString("latin1").replace(from, to), "latin1");

  test("is read with its shape", () => {
    expect(npyRoutes(file.toString("base64"))).toEqual({ shape: [1, 2, 2], experts: Int32Array.of(-1, 0, 1, 2) });
  });

  test.each([
    ["floats", changed("<i4", "<f4"), "whole numbers"],
    ["columns first", changed("False", "True "), "whole numbers"],
    ["a number too few", file.subarray(0, -4), "do not fill"],
    ["a byte too few", file.subarray(0, -1), "cut short"],
  ])("is refused with %s", (_, bytes, said) => {
    expect(() => npyRoutes(bytes.toString("base64"))).toThrow(said);
  });
});
