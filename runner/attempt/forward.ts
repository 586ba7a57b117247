import http, { type IncomingHttpHeaders, type IncomingMessage } from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { urlToHttpOptions } from "node:url";
import { createProxyServer } from "httpxy";
import type { AgentCall } from "./agent-server.js";

const REPLY_HEADERS = ["content-type", "cache-control"];

/** Unlike httpxy's own pools, these have no limit. `timeout` ends only idle sockets, before any server would. */
const POOL = { keepAlive: true, keepAliveMsecs: 60_000, timeout: 4000 };
const POOLS = { http: new http.Agent(POOL), https: new https.Agent(POOL) };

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

/**
 * Gives the reply's status, and its headers with its trailers. If the agent leaves before the reply is whole, it gives
 * null, and if the gateway does, it rejects. Either cut is passed on.
 */
export function forward(
  { request, body, response }: AgentCall,
  { url, headers, onStatus }: Forwarding,
): Promise<{ status: number; headers: IncomingHttpHeaders } | null> {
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
