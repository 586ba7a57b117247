// What the tunnel makes of the bytes that an agent sends, in front of a scripted gateway.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTcpServer } from "node:net";
import { networkInterfaces } from "node:os";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { MAX_BODY_BYTES } from "../../../common/api.js";
import { MAX_CONNECTIONS } from "../../../sidecar/link/calls.js";
import { eventually } from "../../support/cli.js";
import { gate, listen } from "../../support/engine.js";
import { post, startTestGateway } from "../../support/gateway.js";
import { CHAT, openTunnel, statusesIn, wire } from "../../support/tunnel.js";

const CLOSE = "Connection: close\r\n";
const CHUNKED = `POST ${CHAT} HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n`;
const echo = ({ body, response }) => response.end(`<${body}>`);
const hold = () => {};

async function prepare(answer = echo, { suffix = "", ...options } = {}) {
  const calls = [];
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    calls.push({ method, url, headers, body: await text(request).catch(() => null), response });
    answer(calls.at(-1));
  });
  const url = await listen(server);
  const opened = await openTunnel(url + suffix, options);
  const waits = [];
  const wait = opened.clock.wait.bind(opened.clock);
  vi.spyOn(opened.clock, "wait").mockImplementation(() => {
    const [end, at] = [wait(), waits.push("waiting") - 1];
    return (how) => {
      waits[at] = how;
      end(how);
    };
  });
  return { ...opened, server, url, calls, waits, seen: (count) => eventually(() => expect(calls).toHaveLength(count)) };
}

describe("what passes", () => {
  test("only listed headers, in both directions, under the gateway's own prefix and query", async () => {
    const said = {
      "content-type": "text/plain",
      "x-rollcage-reply": "r1",
      "set-cookie": "secret",
      location: "/secret",
    };
    const { dial, calls, url, replyIds } = await prepare(({ response }) => response.writeHead(200, said).end("ok"), {
      suffix: "/a/?token=x%20y",
      agent: { callRules: [{ headers: { "x-role": "title" } }] },
    });
    const headers = [
      ...["Idempotency-Key: k", "X-Role: title", "X-Stainless-Retry-Count: é", "Authorization: Bearer key"],
      ...["X-Rollcage-Caller: foreign", "X-Caller: foreign", "X-Forwarded-For: 1", "Content-Encoding: gzip"],
      ...["Connection: close, idempotency-key", "Keep-Alive: 1", "TE: trailers", "Content-Type: text/html", ""],
    ];
    const got = await dial(wire("{}", headers.join("\r\n"), `POST ${CHAT}?key=k&alt=sse HTTP/1.1`)).ended;
    expect(calls).toMatchObject([{ url: `/a/sessions/s${CHAT}?token=x%20y&alt=sse`, body: "{}" }]);
    expect(calls[0].headers).toEqual({
      ...{ host: new URL(url).host, connection: "keep-alive", "content-length": "2" },
      "x-rollcage-body": expect.stringMatching(/^\w+-\d+$/),
      ...{ "content-type": "application/json", "idempotency-key": "k", "x-role": "title" },
    });
    expect(got).toContain("content-type: text/plain");
    expect(got).not.toMatch(/secret|rollcage/);
    expect(replyIds).toEqual(["r1"]);
  });

  test.each([
    ["another method", wire("", CLOSE, `DELETE ${CHAT} HTTP/1.1`), [404]],
    ["an absolute URL", wire("", CLOSE, `POST http://127.0.0.1${CHAT} HTTP/1.1`), [404]],
    ["a second slash", wire("", CLOSE, `POST /${CHAT} HTTP/1.1`), [404]],
    ["a fragment", wire("", CLOSE, `POST ${CHAT}#/.. HTTP/1.1`), [404]],
    ["tools that the episode lacks", wire("{}", CLOSE, "POST /mcp HTTP/1.1"), [404]],
    ["CONNECT", wire("", "", "CONNECT x:1 HTTP/1.1"), []],
    ["HTTP/2", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", [400]],
    ["two lengths", wire("0\r\n\r\n", "Transfer-Encoding: chunked\r\n"), [400]],
    ["a broken chunk", `${CHUNKED}\r\n2\r\n{}\r\nzz\r\n`, [400]],
    ["an unknown expectation", wire("{}", `Expect: more\r\n${CLOSE}`), [417]],
  ])("nothing of %s", async (_, bytes, statuses) => {
    const { dial, calls, waits } = await prepare();
    expect(statusesIn(await dial(bytes).ended)).toEqual(statuses);
    expect([calls, waits]).toEqual([[], []]);
  });

  test.each([
    ["in chunks", `${CHUNKED}${CLOSE}\r\n1\r\n{\r\n1;x=y\r\n}\r\n0\r\nX-Rollcage-Caller: foreign\r\n\r\n`, [200]],
    ["after Expect", wire("{}", `Expect: 100-continue\r\n${CLOSE}`), [100, 200]],
    ["that asks for an upgrade", wire("{}", "Connection: close, upgrade\r\nUpgrade: websocket\r\n"), [200]],
    ["in HTTP/1.0", wire("{}", "", `POST ${CHAT} HTTP/1.0`), [200]],
  ])("a call %s, as a plain one", async (_, bytes, statuses) => {
    const { dial, calls } = await prepare();
    const got = await dial(bytes).ended;
    expect([statusesIn(got), got.includes("<{}>")]).toEqual([statuses, true]);
    expect(calls.map(({ headers }) => Object.keys(headers).sort())).toEqual([
      ["connection", "content-length", "content-type", "host", "x-rollcage-body"],
    ]);
  });

  test("a GET, without the request that its body hides", async () => {
    const { dial, calls, waits } = await prepare();
    await dial(wire(wire("{}", "", "POST /sessions HTTP/1.1"), CLOSE, "GET /v1/models HTTP/1.1")).ended;
    expect([calls, waits]).toMatchObject([[{ method: "GET", url: "/sessions/s/v1/models", body: "" }], []]);
  });

  test("pipelined calls, one at a time and in order", async () => {
    const { dial, calls, waits, seen } = await prepare((call) => call.body === "1" || echo(call));
    const socket = dial(wire("1") + wire("2", "", "POST /no HTTP/1.1") + wire("3", CLOSE));
    await seen(1);
    await sleep(200);
    expect([calls.length, waits]).toEqual([1, ["waiting"]]);
    echo(calls[0]);
    expect(await socket.ended).toMatch(/<1>.*not_found.*<3>/s);
  });

  test("large calls and large replies at the same time, which must not leave both ends waiting", async () => {
    const { origin } = await prepare();
    const body = "x".repeat(4 * 2 ** 20);
    const converse = async () => {
      for (let i = 0; i < 5; i++) expect(await (await post(origin + CHAT, body)).text()).toHaveLength(body.length + 2);
    };
    await Promise.all(Array.from({ length: 6 }, converse));
  });

  const hasIpv6 = Object.values(networkInterfaces()).some((each) => each.some(({ address }) => address === "::1"));
  test.skipIf(!hasIpv6)("a call to a gateway at an IPv6 address", async () => {
    const server = createServer((request, response) => response.end(request.headers.host));
    await once(server.listen(0, "::1"), "listening");
    onTestFinished(() => server.close().closeAllConnections());
    const host = `[::1]:${server.address().port}`;
    expect(await (await post((await openTunnel(`http://${host}`)).origin + CHAT, "{}")).text()).toBe(host);
  });

  test("no call once it is revoked, and the agent is not told", async () => {
    const { tunnel, dial, calls, seen, isUp } = await prepare(hold);
    const [early, idle] = [dial(wire("1")), dial()];
    await seen(1);
    tunnel.revoke();
    await once(calls[0].response, "close");
    idle.write(wire("2"));
    const sockets = [early, idle, dial(wire("3"))];
    await sleep(200);
    expect(sockets.map(({ got, closed }) => [got, closed])).toEqual(Array(3).fill(["", false]));
    await tunnel.close();
    await Promise.all([isUp(), ...sockets.map(({ ended }) => ended)]);
    expect([calls.length, tunnel.fault]).toEqual([1, undefined]);
  });
});

describe("who is the agent", () => {
  const agent = { isSingleProcess: true };

  /** Another process, which makes each call that it is sent, and answers with the status. */
  function helper(origin) {
    const script = `process.on("message", ([url, call]) =>
      fetch(url, call).then((reply) => reply.text().then(() => process.send(reply.status))))`;
    const child = spawn(process.execPath, ["-e", script], { stdio: ["ignore", "ignore", "inherit", "ipc"] });
    onTestFinished(() => child.kill());
    return async (route, call) => {
      child.send([origin + route, call]);
      return (await once(child, "message"))[0];
    };
  }

  test("a process that calls the model before its first reply, and not one that only connects", async () => {
    const { origin } = await prepare(echo, { agent });
    const ask = helper(origin);
    expect(await ask("/v1/models", { method: "GET" })).toBe(200);
    expect((await post(origin + CHAT, "1")).status).toBe(200);
    expect(await ask(CHAT, { method: "POST", body: "2" })).toBe(403);
    expect((await post(origin + CHAT, "3")).status).toBe(200);
  });
});

describe("limits", () => {
  test("a body past its limit gets 413, and its connection lives on", async () => {
    const { dial, calls } = await prepare(({ response }) => response.end());
    const body = "x".repeat(MAX_BODY_BYTES);
    expect(statusesIn(await dial(wire(`${body}x`) + wire(body, CLOSE)).ended)).toEqual([413, 200]);
    expect(calls.map((call) => call.body.length)).toEqual([MAX_BODY_BYTES]);
  });

  test.each([
    ["calls", 128, "{}"],
    ["bytes", 2, "x".repeat(MAX_BODY_BYTES - 2 ** 20)],
  ])("too many open %s get 429, until some have ended", async (_, count, body) => {
    const { dial, firstStatus, calls, seen, tunnel } = await prepare(hold);
    const held = Array.from({ length: count }, () => dial(wire(body)));
    await seen(count);
    expect(await firstStatus(dial(wire(body)))).toBe(429);
    for (const socket of held) socket.destroy();
    await eventually(() => expect(calls.every(({ response }) => response.closed)).toBe(true));
    dial(wire(body));
    await seen(count + 1);
    expect(tunnel.fault).toBeUndefined();
  });

  test("pipelined calls count too, and are let go with their connection", async () => {
    const { dial, firstStatus, calls, seen } = await prepare((call) => call.body === "held" || echo(call));
    const flood = dial(wire("held").repeat(128));
    await seen(1);
    expect(await firstStatus(dial(wire("{}")))).toBe(429);
    flood.destroy();
    await once(calls[0].response, "close");
    expect(statusesIn(await dial(wire("{}").repeat(127) + wire("{}", CLOSE)).ended)).toEqual(Array(128).fill(200));
  });

  test("a body in tiny chunks counts for the memory that it takes", async () => {
    const { dial, firstStatus } = await prepare();
    expect(await firstStatus(dial(`${CHUNKED}\r\n${"1\r\nx\r\n".repeat(600_000)}`))).toBe(429);
  });

  test("connections past the limit are dropped, until some have ended", async () => {
    const { dial, firstStatus } = await prepare();
    const held = [];
    while (held.length < MAX_CONNECTIONS) await firstStatus(held[held.push(dial(wire("{}"))) - 1]);
    expect(await dial(wire("{}")).ended).toBe("");
    held[0].destroy();
    await eventually(async () => expect(statusesIn(await dial(wire("{}", CLOSE)).ended)).toEqual([200]));
  });

  test("a reply that nobody reads is cut at last, which is no fault", async () => {
    const endless = new Readable({ read: () => endless.push(Buffer.alloc(2 ** 20)) });
    const { dial, calls, seen, tunnel, isUp } = await prepare(({ response }) => endless.pipe(response));
    dial(wire("{}")).pause();
    await seen(1);
    await eventually(() => expect(calls[0].response.closed).toBe(true));
    await isUp();
    expect(tunnel.fault).toBeUndefined();
  });

  test("thousands of connections that the host closes do not end the link", async () => {
    const { dial, isUp } = await prepare();
    for (let i = 0; i < 30; i++) await Promise.all(Array.from({ length: 100 }, () => dial("\0\r\n\r\n").ended));
    await isUp();
    expect(statusesIn(await dial(wire("{}", CLOSE)).ended)).toEqual([200]);
  });

  test("no size of headers makes the real gateway refuse them, which would be a fault", async () => {
    const gateway = await startTestGateway();
    const { dial, tunnel } = await openTunnel(gateway.url, { sessionId: (await gateway.session()).session_id });
    const statuses = new Set();
    for (const size of [4000, ...Array.from({ length: 20 }, (_, i) => 8000 + 10 * i)]) {
      const headers = ["Idempotency-Key", "X-Stainless-Retry-Count"].map((name) => `${name}: ${"1".repeat(size)}\r\n`);
      statuses.add(statusesIn(await dial(wire("{}", headers.join("") + CLOSE)).ended)[0]);
    }
    expect([[...statuses], tunnel.fault]).toEqual([[400, 431], undefined]);
  });
});

describe("the agent's clock", () => {
  const reply =
    (text) =>
    ({ response }) =>
      response.setHeader("x-rollcage-reply", "r").end(text);

  test("is charged for a call that is answered with no turn", async () => {
    const { dial, waits } = await prepare();
    await dial(wire("{}", CLOSE)).ended;
    expect(waits).toEqual(["refused"]);
  });

  test("runs during a slow upload", async () => {
    const { dial, calls, waits } = await prepare(reply("ok"));
    const socket = dial(wire("{}", CLOSE).slice(0, -1));
    await sleep(300);
    expect([calls, waits]).toEqual([[], []]);
    socket.write("}");
    await socket.ended;
    expect(waits).toEqual(["answered"]);
  });

  test("runs while a reply waits for a slow reader, who still gets all of it", async () => {
    const size = 30 * 2 ** 20;
    const { dial, waits } = await prepare(reply("x".repeat(size)));
    const socket = dial(wire("{}", "", `POST ${CHAT} HTTP/1.0`)).pause();
    await eventually(() => expect(waits).toEqual(["answered"]));
    expect((await socket.resume().ended).split("\r\n\r\n")[1]).toHaveLength(size);
  });

  test("is charged for a refused call, and not stopped by counting tokens", async () => {
    const { dial, waits } = await prepare(({ response }) => response.writeHead(400).end());
    await dial(wire("{}", "", "POST /v1/messages/count_tokens HTTP/1.1") + wire("{}", CLOSE)).ended;
    expect(waits).toEqual(["refused"]);
  });
});

describe("cuts and faults", () => {
  const begin = ({ response }) => response.writeHead(200, { "x-rollcage-reply": "r" }).write("begun");

  test.each([
    ["before the reply", hold, "destroy"],
    ["in the reply", begin, "destroy"],
    ["by a reset", begin, "resetAndDestroy"],
    ["by closing its half", hold, "end"],
  ])("an agent that leaves %s ends the gateway's call, and is no fault", async (_, answer, leave) => {
    const { tunnel, dial, firstStatus, calls, seen, waits, replyIds } = await prepare(answer);
    const socket = dial(wire("{}"));
    await (answer === begin ? firstStatus(socket) : seen(1));
    socket[leave]();
    await once(calls[0].response, "close");
    expect([waits, replyIds, tunnel.fault]).toEqual([["unanswered"], [], undefined]);
  });

  test.each(["destroy", "resetAndDestroy"])(
    "a gateway's %s in a reply is a fault, and cuts the agent's",
    async (cut) => {
      const { tunnel, origin, calls, replyIds, url } = await prepare(begin);
      const reply = await post(origin + CHAT, "{}");
      calls[0].response.socket[cut]();
      await expect(reply.text()).rejects.toThrow();
      expect([replyIds, tunnel.fault]).toEqual([[], expect.stringContaining(`the gateway at ${url} failed`)]);
    },
  );

  test("a gateway that is gone gives 502, and only a repeat of the same call clears the fault", async () => {
    const { tunnel, origin, server, url } = await prepare();
    server.close();
    const refused = await post(origin + CHAT, "1");
    expect([refused.status, (await refused.json()).error.code]).toEqual([502, "gateway_failed"]);
    await once(server.listen(Number(new URL(url).port), "127.0.0.1"), "listening");
    await (await post(origin + CHAT, "2")).text();
    await (await post(`${origin}/v1/messages`, "1")).text();
    expect(tunnel.fault).toContain("ECONNREFUSED");
    await (await post(origin + CHAT, "1")).text();
    expect(tunnel.fault).toBeUndefined();
  });

  test.each(["before", "after"])("a busy host uses no connection that the gateway closed %s the call", async (when) => {
    const { tunnel, dial, firstStatus, server } = await prepare();
    const socket = dial(wire("1"));
    await firstStatus(socket);
    await sleep(100);
    const steps = [() => server.closeIdleConnections(), () => socket.write(wire("2", CLOSE))];
    for (const step of when === "before" ? steps : steps.reverse()) {
      step();
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
    }
    expect([statusesIn(await socket.ended), tunnel.fault]).toEqual([[200, 200], undefined]);
  });

  test("a gateway that never completes a connection is a fault, before the agent would give up", async () => {
    const mute = createTcpServer((socket) => socket.resume());
    await once(mute.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void mute.close());
    const { tunnel, dial, firstStatus } = await openTunnel(`https://127.0.0.1:${mute.address().port}`);
    expect(await Promise.race([firstStatus(dial(wire("{}"))), sleep(15_000)])).toBe(502);
    expect(tunnel.fault).toContain("no connection in 10 s");
  });

  test.each([
    ["gateway_failed", true, false],
    ["engine_failed", false, false],
    ["budget_exhausted", false, true],
  ])("a reply that ends in %s is not confirmed", async (code, isFault, isSpent) => {
    const { tunnel, dial, waits, replyIds } = await prepare((call) => {
      begin(call);
      call.response.addTrailers({ "x-rollcage-error": code });
      call.response.end();
    });
    await dial(wire("{}", CLOSE)).ended;
    expect([tunnel.lastError, waits, replyIds]).toEqual([code, ["unanswered"], []]);
    expect([tunnel.fault !== undefined, tunnel.budgetSpent.aborted]).toEqual([isFault, isSpent]);
  });

  test("a large body for a route that the real gateway refuses unread is no fault", async () => {
    const gateway = await startTestGateway();
    const { dial, tunnel } = await openTunnel(gateway.url, { sessionId: (await gateway.session()).session_id });
    const large = (headers) => wire("x".repeat(MAX_BODY_BYTES), headers, "POST /v1/nothing HTTP/1.1");
    expect(statusesIn(await dial(large("") + large(CLOSE)).ended)).toEqual([404, 404]);
    expect(tunnel.fault).toBeUndefined();
  });

  test("a call outlasts the idle time of the connections to the gateway", async () => {
    const { origin, tunnel } = await prepare((call) => setTimeout(echo, 5500, call));
    expect([await (await post(origin + CHAT, "1")).text(), tunnel.fault]).toEqual(["<1>", undefined]);
  });

  test("a tool's call that its caller has left is not started", async () => {
    const [started, held] = [[], gate()];
    const tools = [{ name: "t", call: ({ n }) => started.push(n) && held.then(() => "ok") }];
    const { dial, isUp } = await prepare(echo, { tools });
    const body = (n) => JSON.stringify({ id: n, method: "tools/call", params: { name: "t", arguments: { n } } });
    const use = (n) => dial(wire(body(n), CLOSE, "POST /mcp HTTP/1.1"));
    use(1);
    await eventually(() => expect(started).toEqual([1]));
    await use(2).end().ended;
    // The first answer can overtake the word that the caller has left.
    await isUp();
    await isUp();
    held.open();
    await use(3).ended;
    expect(started).toEqual([1, 3]);
  });
});
