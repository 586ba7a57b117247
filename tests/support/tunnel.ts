// The real tunnel and supervisor with no sandbox around them, so that the test itself can be the agent.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { Duplex } from "node:stream";
import { onTestFinished } from "vitest";
import { AgentClock } from "../../runner/attempt/clock.js";
import { Tunnel } from "../../runner/attempt/tunnel.js";
import { GatewayClient } from "../../runner/gateways/client.js";
import { Link } from "../../runner/sandbox/link.js";
import { ToolCalls } from "../../runner/tools/tool-calls.js";
import { linkOver } from "../../sidecar/link/pipes.js";
import { ADMIN_KEY } from "./gateway.js";
import { scratch } from "./scratch.js";

export const CHAT = "/v1/chat/completions";

/** One request, as bytes on a connection. */
export const wire = (body, headers = "", line = `POST ${CHAT} HTTP/1.1`) =>
  `${line}\r\nHost: x\r\n${headers}Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`;

export const statusesIn = (text) => [...text.matchAll(/HTTP\/1\.1 (\d{3}) /g)].map(([, status]) => Number(status));

/** What is written to one is read from the other. `passed` gives what the first gets of each of the second's chunks. */
export function joinedStreams(passed = (chunk) => chunk) {
  const ends = [0, 1].map(
    (at) =>
      new Duplex({
        read() {},
        write(chunk, _, done) {
          const bytes = Buffer.from(at === 1 ? passed(chunk) : chunk);
          queueMicrotask(() => ends[1 - at].push(bytes));
          done();
        },
      }),
  );
  return ends;
}

export async function openTunnel(
  gatewayUrl,
  { sessionId = "s", tools = [], agent, postDirectly, over = (pipes) => pipes } = {},
) {
  const config = JSON.stringify({ scratch: scratch(), wrapper: [], initWrapper: [] });
  const { stdin, stdout } = spawn(process.execPath, ["dist/sidecar.cjs", "supervise", config], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const pipes = linkOver(
    stdout,
    stdin.on("error", () => {}),
  );
  stdout.once("close", () => pipes.destroy());
  const link = new Link({ link: over(pipes), diagnostics: () => "" });
  const clock = new AgentClock(600_000, 0);
  const replyIds = [];
  const tunnel = new Tunnel(link, {
    gateway: new GatewayClient(gatewayUrl, ADMIN_KEY, new AbortController().signal, postDirectly),
    sessionId,
    agent: { callRules: [], isSingleProcess: false, ...agent },
    clock,
    toolCalls: new ToolCalls(tools, clock),
    onReply: (id) => replyIds.push(id),
  });
  const sockets = [];
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    tunnel.revoke();
    clock.stop();
    link.close();
    stdin.end();
  });
  const origin = await tunnel.open();

  /** A new connection, which keeps what it reads in `got`. */
  function dial(bytes = "") {
    const socket = connect(Number(new URL(origin).port), "127.0.0.1").on("error", () => {});
    socket.got = "";
    socket.ended = new Promise((resolve) => socket.once("close", () => resolve(socket.got)));
    socket.setEncoding("latin1").on("data", (text) => (socket.got += text));
    socket.write(bytes);
    sockets.push(socket);
    return socket;
  }
  const firstStatus = async (socket) => statusesIn(socket.got || (await once(socket, "data"))[0])[0];
  return { tunnel, link, origin, clock, replyIds, dial, firstStatus, isUp: () => link.control("GET", "/ready") };
}
