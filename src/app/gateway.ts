// Builds a gateway from the model's settings.

import type { Cleanup } from "../../common/cleanup.js";
import { addSecrets } from "../../common/secrets.js";
import type { Engine } from "../../gateway/engines/engine.js";
import { requestCache } from "../../gateway/fast/request-cache.js";
import { type GatewayOptions, startGateway } from "../../gateway/gateway.js";
import { HostedPolicy } from "../../gateway/policy/hosted-policy.js";
import type { Policy } from "../../gateway/policy/policy.js";
import { TokenPolicy } from "../../gateway/policy/token-policy.js";
import { SessionStore } from "../../gateway/store/store.js";
import type { Monitor } from "../observe/monitor.js";
import type { ModelConfig } from "../settings/commands.js";
import { findAdminKey, generateAdminKey } from "./admin-key.js";
import { type EngineContext, type LoadedModel, openEngine } from "./engine.js";
import { openHosted, openModel } from "./model.js";

/** A hosted API does not tell its window, and enforces it itself. Agents are told this one. */
const HOSTED_CONTEXT = 128_000;

export interface GatewayContext extends EngineContext, Pick<GatewayOptions, "addRoutes"> {
  readonly host: string;
  readonly port: number;
  readonly cleanup: Cleanup;
  readonly draining: AbortSignal;
  readonly monitor?: Monitor;
}

export interface OpenGateway {
  readonly url: string;
  readonly adminKey: string;
  readonly policy: Policy;
  /** Unset for a hosted API. */
  readonly loaded: LoadedModel | undefined;
}

async function openPolicy(
  config: ModelConfig,
  loaded: LoadedModel | undefined,
  context: GatewayContext,
): Promise<{ policy: Policy; engine?: Engine }> {
  if (!loaded) {
    const { client, name } = openHosted(config);
    return { policy: new HostedPolicy(name, context.cleanup.own(client), config.context_length ?? HOSTED_CONTEXT) };
  }
  const engine = context.cleanup.own(await openEngine(config, loaded, context));
  const flushed = config.prefix_cache === "flushed";
  return { policy: new TokenPolicy(loaded.name, loaded.model, engine, config.context_length, flushed), engine };
}

export async function openGateway(config: ModelConfig, context: GatewayContext): Promise<OpenGateway> {
  const { host, port, addRoutes, cleanup, monitor } = context;
  const loaded = config.engine_kind === "openai" ? undefined : await openModel(config, context);
  const store = cleanup.own(new SessionStore(config.store, "write"));
  const adminKey = findAdminKey(config.store) ?? generateAdminKey(config.store);
  addSecrets([adminKey]);
  const { policy, engine } = await openPolicy(config, loaded, context);
  const watching = { onCall: monitor?.callEnded, stopping: context.draining };
  const gateway = await startGateway({
    policy,
    engine,
    store,
    adminKey,
    host,
    port,
    addRoutes,
    requestCache: requestCache(),
    ...watching,
  });
  cleanup.own(gateway);
  monitor?.watchGateway(gateway);
  return { url: gateway.url, adminKey, policy, loaded };
}
