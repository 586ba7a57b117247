// What every server of ours shares: the socket, the admin key, and the form of a refusal.

import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import { type Context, Hono, type MiddlewareHandler } from "hono";
import { InputError, messageOf } from "../errors.js";
import { log } from "../log.js";
import { ApiError, type ErrorBody, type ErrorReply, errorReply } from "./errors.js";

export type Env = { Bindings: HttpBindings };

export interface Listening {
  readonly url: string;
  /** Resolves once no request is being answered and there is no other work, or at the deadline. */
  idle(deadline: AbortSignal, hasOtherWork?: () => boolean): Promise<void>;
  close(): Promise<void>;
}

/** Longer than any client's pool keeps a socket, so that we never close one that a request is about to use. */
const IDLE_SOCKET_MS = 15 * 60_000;
const IDLE_CHECK_MS = 20;

export const shuttingDown = (): ApiError => new ApiError("unavailable", "the server is shutting down");

export function sameSecret(given: string | undefined, expected: string): boolean {
  const hash = (text: string): Buffer => createHash("sha256").update(text).digest();
  return given !== undefined && timingSafeEqual(hash(given), hash(expected));
}

export const hasKey = (c: Context<Env>, adminKey: string): boolean =>
  sameSecret(c.req.header("authorization")?.match(/^Bearer +(.*)$/i)?.[1], adminKey);

export const adminOnly =
  (adminKey: string): MiddlewareHandler<Env> =>
  (c, next) => {
    if (!hasKey(c, adminKey))
      throw new ApiError("unauthorized", "this route needs the admin key, as Authorization: Bearer");
    return next();
  };

export function failHealthWhile(app: Hono<Env>, isUnfit: () => boolean, refusal: () => ApiError): void {
  app.get("/health", (_, next) => {
    if (isUnfit()) throw refusal();
    return next();
  });
}

/** An error that is our own fault is logged too. */
export function refusalOf(error: unknown, errorBody: ErrorBody | undefined): ErrorReply {
  const reply = errorReply(error, errorBody);
  if (reply.status >= 500 && reply.status !== 503) log.alarm(messageOf(error));
  return reply;
}

/** An app that answers any error with its code. `errorBodyOf` can give a path a body of another form. */
export function baseApp(isStopping: () => boolean, errorBodyOf?: (path: string) => ErrorBody | undefined): Hono<Env> {
  const app = new Hono<Env>();
  const refuse = (error: unknown, c: Context<Env>): Response => {
    const { status, headers, body } = refusalOf(error, errorBodyOf?.(c.req.path));
    return c.body(JSON.stringify(body), status, headers);
  };
  failHealthWhile(app, isStopping, shuttingDown);
  app.onError(refuse);
  app.notFound((c) => refuse(new ApiError("not_found", `there is no route for ${c.req.method} ${c.req.path}`), c));
  return app;
}

export async function listen(
  app: Hono<Env>,
  host: string,
  port: number,
  flags = "--host and --port",
): Promise<Listening> {
  // Last, so that each part of the app has had its say.
  app.get("/health", (c) => c.json({ status: "ok" }));
  const server = createServer(
    { keepAliveTimeout: IDLE_SOCKET_MS },
    getRequestListener(app.fetch, { overrideGlobalObjects: false }),
  );
  let requests = 0;
  const answered = (): void => void requests--;
  server.on("request", (_, response) => {
    requests++;
    response.on("close", answered);
  });
  await once(server.listen({ host, port, backlog: 4096 }), "listening").catch((error: unknown) => {
    throw new InputError(`${flags}: ${messageOf(error)}`);
  });
  return {
    url: `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`,
    async idle(deadline, hasOtherWork) {
      while (!deadline.aborted && (requests > 0 || hasOtherWork?.())) await sleep(IDLE_CHECK_MS);
    },
    close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}
