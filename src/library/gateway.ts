import { plainContext } from "../app/context.js";
import { MODEL } from "../settings/model.js";
import { SERVE } from "../settings/server.js";
import { STORE } from "../settings/stores.js";
import { configOf, type Options } from "./options.js";

const SETTINGS = { ...MODEL, host: SERVE.host, port: SERVE.port, ...STORE };

export type GatewayOptions = Options<typeof SETTINGS> & {
  /** Gives up the start, which can hold a download. */
  readonly signal?: AbortSignal | undefined;
};

export interface Gateway {
  readonly url: string;
  readonly adminKey: string;
  /** Safe to repeat. Open sessions stay in the store, and go on at the next start. */
  close(): Promise<void>;
}

/** Serves sessions, model calls and weight updates over HTTP, in this process. */
export async function startGateway({ signal, ...options }: GatewayOptions = {}): Promise<Gateway> {
  const config = await configOf(SETTINGS, options);
  const { buildGateway } = await import("../app/gateway.js");
  const context = plainContext(signal);
  try {
    const { gateway, adminKey } = await buildGateway(config, context, { host: config.host, port: config.port });
    return { url: gateway.url, adminKey, close: () => context.cleanup.close() };
  } catch (error) {
    await context.cleanup.close();
    throw error;
  }
}
