// Builds a gateway from the model's settings.

import { InputError } from "../../common/errors.js";
import { addSecrets } from "../../common/secrets.js";
import type { Engine } from "../../gateway/engines/engine.js";
import { FAST_PATHS, type FastPaths } from "../../gateway/fast/fast-paths.js";
import { type Gateway, type GatewayOptions, startGateway } from "../../gateway/gateway.js";
import { HostedPolicy } from "../../gateway/policy/hosted-policy.js";
import type { Policy } from "../../gateway/policy/policy.js";
import { TokenPolicy } from "../../gateway/policy/token-policy.js";
import { SessionStore } from "../../gateway/store/store.js";
import type { Monitor } from "../observe/monitor.js";
import type { ModelConfig } from "../settings/commands.js";
import { toolSupport } from "./checks/template.js";
import type { Context } from "./context.js";
import { buildEngine } from "./engine.js";
import { buildMeasurer } from "./measurer.js";
import { buildHostedClient, buildModel, type LoadedModel } from "./model.js";
import { findAdminKey, generateAdminKey } from "./store.js";

/** A hosted API does not tell its window, and enforces it itself. Agents are told this one. */
const HOSTED_CONTEXT = 128_000;

/** What the settings do not say. With none, it listens on a free port of the loopback. */
export interface GatewayParts extends Partial<Omit<GatewayOptions, "policy" | "store">> {
  readonly monitor?: Monitor;
  /** All of them, unless it is set. */
  readonly fastPaths?: FastPaths;
  /** In place of the settings' model, as `engine` is in place of theirs. */
  readonly loaded?: LoadedModel;
}

export interface BuiltGateway {
  readonly gateway: Gateway;
  readonly adminKey: string;
  readonly store: SessionStore;
  readonly policy: Policy;
  /** Unset for a hosted API. */
  readonly loaded: LoadedModel | undefined;
}

function whyNoImages({ images }: ModelConfig, loaded: LoadedModel | undefined): string {
  if (!loaded) return "a hosted API is sent none";
  if (loaded.model.imageToken === null) return `${loaded.name} sees none`;
  return images === "shown"
    ? "the engine takes none; vLLM, SGLang and a Python engine with takes_images do"
    : `--images is ${images}`;
}

export async function buildGateway(
  config: ModelConfig,
  { cleanup, cancel, draining }: Context,
  { monitor, fastPaths = FAST_PATHS, ...parts }: GatewayParts = {},
): Promise<BuiltGateway> {
  const loaded =
    config.engine_kind === "openai" ? undefined : (parts.loaded ?? (await buildModel(config, cancel, fastPaths)));
  const store = cleanup.own(new SessionStore(config.store, "write"));
  const adminKey = parts.adminKey ?? findAdminKey(config.store) ?? generateAdminKey(config.store);
  addSecrets([adminKey]);

  let policy: Policy;
  let engine: Engine | undefined;
  let measureAside: GatewayOptions["measureAside"];
  if (loaded) {
    engine = cleanup.own(parts.engine ?? (await buildEngine(config, loaded, cancel, fastPaths)));
    const options = {
      contextLength: config.context_length,
      cacheIsFlushed: config.prefix_cache === "flushed",
      showsImages: config.images === "shown",
      recordsRoutes: config.routed_experts,
    };
    const { name, model, source } = loaded;
    policy = new TokenPolicy(name, model, engine, options);
    const plan = { store: config.store, name, model: source, engine, options, fingerprint: policy.info.fingerprint };
    if (fastPaths.measuresAside) measureAside = cleanup.own(buildMeasurer(plan)).measure;
  } else {
    if (config.routed_experts) throw new InputError("--routed-experts: a hosted API gives none");
    const { client, name } = buildHostedClient(config);
    policy = new HostedPolicy(name, cleanup.own(client), config.context_length ?? HOSTED_CONTEXT);
  }
  const { noTools } = loaded ? await toolSupport(loaded.model, config) : {};
  const usual = {
    noImages: policy.info.images ? undefined : whyNoImages(config, loaded),
    host: "127.0.0.1",
    port: 0,
    requestCache: fastPaths.requestCache?.(),
    measureAside,
    onCall: monitor?.callEnded,
    stopping: draining,
  };
  const gateway = cleanup.own(await startGateway({ ...usual, ...parts, policy, engine, noTools, store, adminKey }));
  monitor?.metrics?.watchGateway(gateway);
  return { gateway, adminKey, store, policy, loaded };
}
