// Connects a runner to its gateways: one that is built in this process, or the shards that --gateway names.
import type { GatewayInfo } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import { GatewayClient } from "../../runner/gateways/client.js";
import { agreeOnModel, type Gateways, singleGateway } from "../../runner/gateways/gateways.js";
import { type ShardOptions, Shards } from "../../runner/gateways/shards.js";
import type { EpisodeConfig } from "../settings/commands.js";
import { passQuickChecks } from "./checks/model.js";
import type { Context } from "./context.js";
import { type BuiltGateway, buildGateway, type GatewayParts } from "./gateway.js";
import { samplingOf } from "./scheduler.js";
import { findAdminKey } from "./store.js";

export interface Connection {
  readonly gateways: Gateways;
  /** The first that answered. */
  readonly first: GatewayClient;
  readonly info: GatewayInfo;
  readonly adminKey: string;
  /** Set when the gateway runs in this process. */
  readonly own: BuiltGateway | undefined;
}

export async function connectGateways(
  config: EpisodeConfig,
  context: Context,
  parts?: GatewayParts,
  /** For a fleet, whose processes start, and are replaced, in any order. */
  ofFleet?: Pick<ShardOptions, "onOutdated">,
): Promise<Connection> {
  const { cleanup, cancel } = context;
  const own = config.gateway.length === 0 ? await buildGateway(config, context, parts) : undefined;
  if (own) await passQuickChecks(config, samplingOf(config), own, cancel);
  const adminKey = own?.adminKey ?? findAdminKey(config.store);
  if (!adminKey) throw new InputError("--gateway: set ROLLCAGE_ADMIN_KEY to the gateway's admin key");

  const urls = own ? [own.gateway.url] : [...new Set(config.gateway)];
  const clients = urls.map((url) => cleanup.own(new GatewayClient(url, adminKey, cancel, own?.gateway.postDirectly)));
  const { info, first } = await agreeOnModel(clients, cancel, ofFleet !== undefined);
  if (own) return { gateways: singleGateway(first), first, info, adminKey, own };
  const shards = new Shards(clients, {
    ...ofFleet,
    model: info,
    timeoutMs: config.gateway_timeout * 1000,
    store: config.store,
  });
  return { gateways: cleanup.own(shards), first, info, adminKey, own };
}
