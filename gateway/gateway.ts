import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { InputError, messageOf } from "../src/shared/errors.js";
import type { Engine } from "./engines/engine.js";
import { createApp } from "./http/app.js";
import type { Policy } from "./policy/policy.js";
import { Sessions } from "./session/sessions.js";
import type { SessionStore } from "./store/store.js";

export interface GatewayOptions {
  readonly policy: Policy;
  /** The policy's engine, for the routes that add and remove its replicas. */
  readonly engine?: Engine | undefined;
  readonly store: SessionStore;
  readonly adminKey: string;
  readonly host: string;
  readonly port: number;
  readonly reattachMs?: number;
  readonly stallMs?: number;
  readonly keepAliveMs?: number;
  readonly alarm: (message: string) => void;
}

export interface Gateway {
  readonly url: string;
  /** Leaves the engine and the store open: they belong to the caller. */
  close(): Promise<void>;
}

/** Longer than any client's pool keeps a socket, so that we never close one that a request is about to use. */
const IDLE_SOCKET_MS = 15 * 60_000;

async function listen(server: Server, host: string, port: number): Promise<string> {
  await once(server.listen({ host, port, backlog: 4096 }), "listening").catch((error: unknown) => {
    throw new InputError(`--host and --port: ${messageOf(error)}`);
  });
  return `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}

export async function startGateway(options: GatewayOptions): Promise<Gateway> {
  const { policy, engine, store, adminKey, alarm, reattachMs = 60_000, stallMs = 45_000, keepAliveMs = 5000 } = options;
  const sessions = new Sessions({ policy, store, reattachMs, stallMs, alarm });
  const app = createApp(sessions, { adminKey, engine, info: policy.info, keepAliveMs, alarm });
  const server = createServer(
    { keepAliveTimeout: IDLE_SOCKET_MS },
    getRequestListener(app.fetch, { overrideGlobalObjects: false }),
  );
  return {
    url: await listen(server, options.host, options.port),
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await sessions.close();
      await closed;
    },
  };
}
