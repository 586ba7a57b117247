// Whatever bytes an agent sends, only its own model routes are reached, nothing counts as our fault, and the link lives.
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { damagedText, fuzzing } from "../../support/fuzz.js";
import { startTestGateway, user } from "../../support/gateway.js";
import { CHAT, openTunnel, statusesIn, wire } from "../../support/tunnel.js";

const body = JSON.stringify({ messages: [user("hi")] });
const SOUND = [
  wire(body, "Idempotency-Key: k\r\nX-Stainless-Retry-Count: 1\r\n"),
  wire(JSON.stringify({ messages: [user("hi")], stream: true }), "Expect: 100-continue\r\n"),
  wire(body, "", "POST /v1/messages/count_tokens HTTP/1.0"),
  wire("", "Connection: upgrade\r\nUpgrade: websocket\r\n", "GET /v1beta/models/policy?alt=sse HTTP/1.1"),
  wire('{"id": 1, "method": "tools/call", "params": {"name": "t"}}', "", "POST /mcp HTTP/1.1"),
  wire("", "", "CONNECT x:1 HTTP/1.1"),
  `POST ${CHAT} HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n${body.length.toString(16)}\r\n${body}\r\n0\r\n\r\n`,
  // Enough for the server to stop reading until its replies have gone.
  wire("{") + wire("", "", "GET / HTTP/1.1").repeat(150),
];
const PIECES = [
  ...["\r\n", "\n", "\r\n\r\n", " ", "\0", "/..", "%2e", "%", "\\", "?", "#", "//", "http://x", "-1", "9".repeat(20)],
  ...["Content-Length: 5\r\n", "Transfer-Encoding: chunked\r\n", "Authorization: Bearer test-admin-key\r\n"],
];
const PASSED = [
  "host",
  "connection",
  "content-length",
  "content-type",
  "idempotency-key",
  "x-stainless-retry-count",
  "x-rollcage-body",
];
/** It ends a connection that is between requests. */
const LAST = wire("", "Connection: close\r\n", "GET / HTTP/1.1");

test("bytes", async () => {
  const gateway = await startTestGateway();
  const { session_id: sessionId } = await gateway.session();
  const tools = [{ name: "t", call: async () => "ok" }];
  const { tunnel, dial, isUp } = await openTunnel(gateway.url, { sessionId, tools });
  const arrived = [];
  const note = ({ request }) => request.socket.localPort === Number(new URL(gateway.url).port) && arrived.push(request);
  subscribe("http.server.request.start", note);
  onTestFinished(() => void unsubscribe("http.server.request.start", note));

  const requests = fc.array(fc.oneof(fc.constantFrom(...SOUND), damagedText(SOUND, PIECES)), { maxLength: 4 });
  const cuts = fc.array(fc.nat(600), { maxLength: 4 });
  const leaving = fc.constantFrom("end", "destroy", "resetAndDestroy");
  let total = 0;
  await fc.assert(
    fc.asyncProperty(requests, cuts, fc.nat(40), leaving, async (texts, places, patienceMs, leave) => {
      const bytes = Buffer.from(texts.join("") + LAST);
      const socket = dial().setNoDelay();
      const starts = [0, ...places.toSorted((a, b) => a - b)];
      for (const [at, start] of starts.entries())
        await setImmediate(socket.write(bytes.subarray(start, starts[at + 1])));
      const timer = setTimeout(() => socket[socket.writable ? leave : "destroy"](), patienceMs);
      const statuses = statusesIn(await socket.ended);
      clearTimeout(timer);
      await isUp();
      expect([statuses.filter((status) => status >= 500), tunnel.fault]).toEqual([[], undefined]);
      for (const { url, headers } of arrived.splice(0)) {
        total++;
        expect(url).toMatch(new RegExp(`^/sessions/${sessionId}/v1[a-z]*(/\\w[\\w.:-]*)+(\\?alt=sse)?$`));
        expect(PASSED).toEqual(expect.arrayContaining(Object.keys(headers)));
      }
    }),
    fuzzing(400),
  );
  expect(total).toBeGreaterThan(50);
  expect(statusesIn(await dial(wire(body) + LAST).ended)).toEqual([200, 404]);
});
