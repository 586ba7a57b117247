// Bodies go from an agent to a gateway as differences. Whatever is cut, restarted or lied about, the gateway reads the
// agent's own bytes, or none.
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:http2";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { MAX_BODY_BYTES } from "../../../common/api.js";
import { digestOf } from "../../../common/digest.js";
import { requestCache } from "../../../gateway/fast/request-cache.js";
import { AgentCalls } from "../../../runner/sandbox/agent-calls.js";
import { Link } from "../../../runner/sandbox/link.js";
import { watchWorkFolders } from "../../../runner/sandbox/work-state.js";
import { FrameWriter, frameReader, MAX_CALLS } from "../../../sidecar/link/calls.js";
import { Bodies } from "../../../sidecar/link/difference.js";
import { ResumableStream } from "../../../sidecar/link/resumable.js";
import { eventually } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { damagedText, fuzzing } from "../../support/fuzz.js";
import { ok, post, startSession, startTestGateway, system, user } from "../../support/gateway.js";
import { scratch } from "../../support/scratch.js";
import { CHAT, joinedStreams, openTunnel } from "../../support/tunnel.js";

const textOf = (seed, parts = 40) => Array.from({ length: parts }, (_, at) => digestOf([seed, at])).join(" ");
const policy = (prompt) => `Reply ${digestOf(prompt).slice(0, 6)}.`;

/** A remote link, whose connection can be cut after so many more bytes from the sandbox. */
function cuttableLink() {
  const [host, guest] = [new ResumableStream(1000), new ResumableStream(1000)];
  const state = { bytes: 0, cuts: 0, cutAt: Number.POSITIVE_INFINITY };
  function dial() {
    const ends = joinedStreams((chunk) => {
      const passed = chunk.subarray(0, state.cutAt - state.bytes);
      state.bytes += passed.length;
      if (state.bytes < state.cutAt) return chunk;
      Object.assign(state, { cutAt: Number.POSITIVE_INFINITY, cuts: state.cuts + 1 });
      for (const end of ends) setImmediate(() => end.destroy());
      ends[1].cork();
      return passed;
    });
    void guest.attach(ends[1]);
    void host.attach(ends[0]).then(() => host.destroyed || dial());
  }
  dial();
  onTestFinished(() => void [host, guest].map((end) => end.destroy()));
  return { state, over: (pipes) => pipes.pipe(guest).pipe(pipes) && host };
}

/** Plays the moves, and gives each body that it sent. */
async function play(moves, send, before = async () => undefined) {
  const conversations = [0, 1].map((at) => [system(textOf(["system", at], 60)), user("Start.")]);
  const sent = [];
  for (const [at, { which, edit, ...events }] of moves.entries()) {
    let messages = conversations[which];
    if (edit === "early") messages = messages.with(1, user(`Edited ${at}.`));
    if (edit === "cut") messages = messages.slice(0, Math.max(messages.length - 4, 2));
    sent.push(JSON.stringify({ messages, user: digestOf(at), metadata: { fixed: textOf("tail") } }));
    await before(events);
    const { content } = (await ok(send(sent.at(-1)))).choices[0].message;
    conversations[which] = [...messages, { role: "assistant", content }, user(`é ${textOf(at, 6)}`)];
  }
  return sent;
}

test.each([
  ["in another process", false],
  ["in the runner's process", true],
])("a gateway %s reads the agent's bytes and gives the plain rows, across cuts and restarts", async (_, isDirect) => {
  const move = fc.record({
    which: fc.constantFrom(0, 0, 1),
    edit: fc.constantFrom(null, null, null, null, null, "early", "cut"),
    event: fc.constantFrom(null, null, null, "cut", "cut", "cut", "restart", "unload", "new tunnel"),
    cutAfter: fc.nat(400),
  });
  const { seed, numRuns } = fuzzing(40);
  const moves = fc.sample(move, { seed, numRuns });
  const plain = await startSession({ policy, fastPaths: {}, engineContext: 2 ** 20 });
  await play(moves, (body) => post(`${plain.base_url}/chat/completions`, body));

  const [read, counts] = [[], { restart: 0, derived: 0 }];
  const start = (more) => {
    const cache = requestCache(1e7);
    const parse = (id, body) => {
      if (id === session.session_id) read.push(body.bytes().toString());
      counts.derived += Number(body.isDerived);
      return cache.parse(id, body);
    };
    return startTestGateway({
      policy,
      engineContext: 2 ** 20,
      limits: { live: 1 },
      requestCache: { ...cache, parse },
      ...more,
    });
  };
  let gateway = await start();
  const [session, other] = [await gateway.session(), await gateway.session()];
  const postDirectly = isDirect ? (...call) => gateway.postDirectly(...call) : undefined;
  const links = [];
  const connect = () => {
    links.push(cuttableLink());
    return openTunnel(gateway.url, { sessionId: session.session_id, postDirectly, over: links.at(-1).over });
  };
  let opened = await connect();
  const sent = await play(
    moves,
    (body) => post(opened.origin + CHAT, body),
    async ({ event, cutAfter }) => {
      const { state } = links.at(-1);
      if (event === "cut") state.cutAt = state.bytes + cutAfter;
      if (event === "unload") await other.chat([user("Make room.")]);
      if (event === "new tunnel") opened = await connect();
      if (event !== "restart") return;
      await gateway.close();
      gateway = await start({ folder: gateway.folder, port: Number(new URL(gateway.url).port) });
      counts.restart++;
    },
  );

  expect(read).toEqual(sent);
  expect(opened.tunnel.fault).toBeUndefined();
  const ids = ({ trajectories }) => trajectories.map((row) => [row.prompt_ids, row.response_ids, row.response_mask]);
  const rows = ids(await plain.finish());
  expect(rows.flat().every((list) => list.length > 0)).toBe(true);
  expect(ids(await session.finalize())).toEqual(rows);
  const total = (name) => links.reduce((sum, { state }) => sum + state[name], 0);
  expect([total("cuts") > 3, counts.restart > 0, counts.derived > 10]).toEqual([true, true, true]);
  expect(total("bytes")).toBeLessThan(0.6 * sent.join("").length);
});

test("a gateway that knows nothing of differences is sent none, even if it replaces one that did", async () => {
  const bodies = [];
  let isNew = true;
  const server = createHttpServer(async (request, response) => {
    const body = (await buffer(request)).toString();
    const isDifference = "x-rollcage-difference" in request.headers;
    bodies.push(isDifference ? "difference" : body);
    response.writeHead(isDifference && !isNew ? 400 : 200, isNew ? { "x-rollcage-body": "kept" } : {}).end();
  });
  const { origin } = await openTunnel(await listen(server));
  const texts = [1, 2, 3, 4].map((turn) => textOf("base", 100) + turn);
  for (const [at, text] of texts.entries()) {
    isNew = at < 2;
    expect((await post(origin + CHAT, text)).status).toBe(200);
  }
  expect(bodies).toEqual([texts[0], "difference", "difference", texts[2], texts[3]]);
});

/** The host's end, with the test as its supervisor. */
async function liar() {
  const [host, guest] = joinedStreams();
  const server = createServer().on("stream", (stream, headers) => {
    stream.on("error", () => undefined).respond();
    if (headers[":path"] === "/calls") server.emit("calls", stream);
    else stream.end('{"port":1}');
  });
  server.emit("connection", guest);
  const link = new Link({ link: host, diagnostics: () => "" });
  onTestFinished(() => link.close());
  const [calls, answers] = [[], []];
  const [[stream]] = await Promise.all([
    once(server, "calls"),
    new AgentCalls(link, (call) => calls.push(call)).listen(false, []),
  ]);
  stream.on(
    "data",
    frameReader(1e6, (message) => answers.push(message)),
  );
  const writer = new FrameWriter(stream);
  let lastId = 0;
  const call = (bytes, more) =>
    writer.send({ type: "call", id: ++lastId, method: "POST", url: CHAT, headers: {}, connection: 1, ...more }, [
      Buffer.from(bytes),
    ]);
  return {
    link,
    stream,
    writer,
    call,
    calls,
    answers,
    settled: () => eventually(() => expect(calls.length + answers.length).toBe(lastId)),
  };
}

test("a supervisor's difference becomes a body within the limits, or is refused, or is asked for whole", async () => {
  const { call, calls, answers, settled } = await liar();
  const base = textOf("base", 100);
  const SOUND = ["0+3000,3", "3,5+9", `${"0+3000,".repeat(100)}3`];
  const steps = damagedText(SOUND, ["+", ",", ":", "0", "9".repeat(8)]);
  for (const [at, text] of fc.sample(steps, { ...fuzzing(0), numRuns: MAX_CALLS / 2 }).entries()) {
    call(base);
    call("new", { difference: `${2 * at + 1}:${text}` });
  }
  await settled();
  for (const { body } of calls) expect(body.bytes().toString()).toMatch(/^[0-9a-fnew ]*$/);
  expect(answers.filter(({ type, status }) => type !== "again" && status !== 413)).toEqual([]);
  expect([answers.length > 5, calls.filter(({ sent }) => sent).length > 5]).toEqual([true, true]);
});

test("a call that the host cannot apply is sent again whole, with its state, and the agent never knows", async () => {
  // The host forgets each body, as if it were past a bound.
  const forgetful = vi.spyOn(Bodies.prototype, "keep").mockImplementation(() => undefined);
  onTestFinished(() => forgetful.mockRestore());
  const server = createHttpServer(async (request, response) =>
    response.end(`${request.headers["x-rollcage-state"].length > 0} ${await buffer(request)}`),
  );
  const { origin, link } = await openTunnel(await listen(server));
  await watchWorkFolders({ link, workdir: scratch(), home: "/none" }, []);
  for (const text of [1, 2, 3].map((turn) => textOf("base", 100) + turn))
    expect(await (await post(origin + CHAT, text)).text()).toBe(`true ${text}`);
});

test("no name of a file costs the link, or a call its state", async () => {
  const server = createHttpServer((request, response) => response.end(request.headers["x-rollcage-state"]));
  const [{ origin, link }, workdir] = [await openTunnel(await listen(server)), scratch()];
  await watchWorkFolders({ link, workdir, home: "/none" }, []);
  // Each of these is listed as a longer word for any duration.
  mkdirSync(join(workdir, ...Array(6).fill("1s-".repeat(80))), { recursive: true });
  expect(await (await post(origin + CHAT, "{}")).text()).toMatch(/^[0-9a-f]{32};1;/);
});

test("a state that cannot be read leaves its call without one", async () => {
  const { call, writer, calls, settled } = await liar();
  call("{}", { hasState: true });
  writer.send({ type: "state", id: 1, state: { digest: 7 } });
  call("{}");
  await settled();
  expect(await calls[0].state).toBeUndefined();
});

test("small differences cannot stand for more open bytes, or a larger body, than whole ones could", async () => {
  const { call, calls, answers, settled } = await liar();
  const MB = 2 ** 20;
  call("x".repeat(MB));
  call("", { difference: `1:${Array(33).fill(`0+${MB}`)}` });
  call("", { difference: `1:${Array(32).fill(`0+${MB}`)}` });
  call("", { difference: `3:0+${MAX_BODY_BYTES}` });
  call("", { url: `/${"x".repeat(9000)}` });
  await settled();
  expect(calls.map(({ body }) => body.length)).toEqual([MB, MAX_BODY_BYTES]);
  expect(answers.map(({ status }) => status)).toEqual([413, 429, 431]);
});

test.each([
  ["a frame past the limit", ({ stream }) => stream.write(Buffer.alloc(8, 255))],
  ["a message of no known kind", ({ writer }) => writer.send({ type: "reward" })],
  ["an open call's number", ({ call }) => [call("{}"), call("{}", { id: 1 })]],
])("%s loses the sandbox, and names the cause", async (_, lie) => {
  const host = await liar();
  lie(host);
  await eventually(() => expect(host.link.lost().message).toContain("its supervisor sent what is no call"));
});
