import http, { type IncomingHttpHeaders, type IncomingMessage } from "node:http";
import https from "node:https";
import type { Socket } from "node:net";
import { Readable } from "node:stream";
import { setImmediate as afterPoll } from "node:timers/promises";
import { urlToHttpOptions } from "node:url";
import { createProxyServer } from "httpxy";
import type { AgentCall } from "./agent-server.js";

const REPLY_HEADERS = ["content-type", "cache-control"];

/** Unlike httpxy's own pools, these have no limit. `timeout` ends only idle sockets, before any server would. */
const POOL = { keepAlive: true, keepAliveMsecs: 60_000, timeout: 4000 };
const POOLS = { http: new http.Agent(POOL), https: new https.Agent(POOL) };
const CONNECT_TIMEOUT_S = 10;

export interface Forwarding {
  readonly url: URL;
  /** They replace all of the agent's. */
  readonly headers: IncomingHttpHeaders;
  /** Called before any of the reply is written. Without it, the reply is not passed on. */
  readonly onStatus?: (status: number) => void;
}

export function pickHeaders(headers: IncomingHttpHeaders, names: readonly string[]): IncomingHttpHeaders {
  const isPlain = (name: string): boolean => typeof headers[name] === "string" && /^[ -~]+$/.test(headers[name]);
  return Object.fromEntries(names.filter(isPlain).map((name) => [name, headers[name]]));
}

function watchNewSocket(socket: Socket): void {
  // The pool would offer a socket that the gateway has closed, until our half is closed too.
  socket.once("end", () => socket.destroy());
  // Without a deadline, the agent would give up first, and the outage would count as its own failure.
  let isOpen = false;
  const giveUp = (): unknown => isOpen || socket.destroy(new Error(`no connection in ${CONNECT_TIMEOUT_S} s`));
  setTimeout(() => afterPoll().then(giveUp), CONNECT_TIMEOUT_S * 1000).unref();
  socket.once("encrypted" in socket ? "secureConnect" : "connect", () => {
    isOpen = true;
    socket.setNoDelay().setKeepAlive(true, POOL.keepAliveMsecs);
  });
}

/**
 * Gives the reply's status, and its headers with its trailers. If the agent leaves before the reply is whole, it gives
 * null, and if the gateway does, it rejects. Either cut is passed on.
 */
export async function forward(
  { request, body, response }: AgentCall,
  { url, headers, onStatus }: Forwarding,
): Promise<{ status: number; headers: IncomingHttpHeaders } | null> {
  // If this process was busy, it first hears which of the pool's sockets have been closed.
  await afterPoll();
  if (request.socket.destroyed) return null;
  request.headers = { ...headers, host: url.host, "content-length": String(body.length) };
  // Given a URL, httpxy would look up an IPv6 address as a name, brackets and all.
  const target = { protocol: url.protocol, port: url.port, hostname: urlToHttpOptions(url).hostname ?? "" };
  const proxy = createProxyServer({
    target: { ...target, pathname: url.pathname + url.search },
    ignorePath: true,
    agent: url.protocol === "https:" ? POOLS.https : POOLS.http,
    secure: process.env.NODE_TLS_REJECT_UNAUTHORIZED !== "0",
    buffer: Readable.from(body),
    selfHandleResponse: !onStatus,
  });
  return new Promise((resolve, reject) => {
    const fail = (error: unknown): void => (request.socket.destroyed ? resolve(null) : reject(error));
    proxy.on("proxyReq", ({ socket }) => socket?.connecting && watchNewSocket(socket));
    proxy.on("proxyRes", (reply: IncomingMessage) => {
      const { statusCode: status = 0, headers: said } = reply;
      const connection = response.shouldKeepAlive ? "keep-alive" : "close";
      reply.headers = { ...pickHeaders(said, REPLY_HEADERS), connection };
      reply.on("error", fail).on("end", () => {
        resolve(request.socket.destroyed ? null : { status, headers: { ...reply.trailers, ...said } });
      });
      if (onStatus) onStatus(status);
      else reply.resume();
    });
    proxy.web(request, response).then(() => resolve(null), fail);
  });
}
