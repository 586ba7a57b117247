import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import type { GatewayInfo } from "../src/shared/api.js";
import { digestOf } from "../src/shared/digest.js";
import { InputError, messageOf } from "../src/shared/errors.js";
import type { Engine } from "./engines/engine.js";
import { createApp } from "./http/app.js";
import type { Model } from "./model/model.js";
import { Sessions } from "./session/sessions.js";
import type { SessionStore } from "./store/store.js";

export interface GatewayOptions {
  readonly modelName: string;
  readonly model: Model;
  readonly engine: Engine;
  readonly store: SessionStore;
  readonly adminKey: string;
  readonly host: string;
  readonly port: number;
  readonly contextLength?: number | undefined;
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

function chooseContextLength({ contextLength, engine, model }: GatewayOptions): number {
  if (contextLength && engine.contextLength && contextLength > engine.contextLength)
    throw new InputError(`--context-length: ${contextLength} is more than the engine's ${engine.contextLength}`);
  const chosen = contextLength ?? engine.contextLength ?? model.maxPositions;
  if (!chosen) throw new InputError("--context-length is needed: neither the engine nor the model's files state it");
  return chosen;
}

async function listen(server: Server, host: string, port: number): Promise<string> {
  await once(server.listen({ host, port, backlog: 4096 }), "listening").catch((error: unknown) => {
    throw new InputError(`--host and --port: ${messageOf(error)}`);
  });
  return `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}

export async function startGateway(options: GatewayOptions): Promise<Gateway> {
  const {
    modelName,
    model,
    engine,
    store,
    adminKey,
    alarm,
    reattachMs = 60_000,
    stallMs = 45_000,
    keepAliveMs = 5000,
  } = options;
  const contextLength = chooseContextLength(options);

  const info: GatewayInfo = {
    model: modelName,
    fingerprint: digestOf([modelName, engine.modelName, model.fingerprint]),
    context_length: contextLength,
    supports_tools: model.supportsTools,
  };
  const sessions = new Sessions({ model, engine, store, contextLength, reattachMs, stallMs, alarm }, info);
  const app = createApp(sessions, { adminKey, engine, info, keepAliveMs, alarm });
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
