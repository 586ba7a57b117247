// Builds what `serve` listens with: a gateway, the rollout service, or both, with the viewer and the metrics on one port.
import type { Hono } from "hono";
import { fired } from "../../common/async.js";
import { InputError } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { adminOnly, baseApp, type Env, failHealthWhile, listen, shuttingDown } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import type { Gateway } from "../../gateway/gateway.js";
import type { Fleet } from "../../runner/fleet/fleet.js";
import { GatewayClient } from "../../runner/gateways/client.js";
import { singleGateway } from "../../runner/gateways/gateways.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import { LogprobChecks } from "../../runner/ledger/logprob-checks.js";
import { addHealthRoute, healthThread } from "../rollouts/health.js";
import { addLogprobCheckRoute } from "../rollouts/logprob-checks.js";
import { addRolloutRoutes } from "../rollouts/routes.js";
import { noWork, type RolloutService } from "../rollouts/service.js";
import type { Config } from "../settings/commands.js";
import { addViewerRoutes, viewerThread } from "../viewer/routes.js";
import { connectGateways } from "./connection.js";
import type { Context } from "./context.js";
import { addFleetRoutes, buildFleet, noFleet } from "./fleet.js";
import { buildGateway } from "./gateway.js";
import { addMetricsRoute, buildMonitor, listenForMetrics } from "./monitor.js";
import { openApiDocument } from "./openapi.js";
import { buildRunner, planRunner } from "./runner.js";
import { buildDeliveries, buildService } from "./service.js";

export interface Server {
  readonly url: string;
  /** Lets the work under way end, until the context is cancelled. */
  drain(): Promise<void>;
}

type Listener = Pick<Gateway, "url" | "drain"> & Partial<Pick<Gateway, "weights">>;

const starting = (): ApiError => new ApiError("unavailable", "the server is starting");

function borrowLedger(store: string): Ledger {
  try {
    return new Ledger(store, "write");
  } catch (error) {
    throw error instanceof InputError ? new ApiError("conflict", error.message) : error;
  }
}

/** `onError` is called when the ledger has failed, or a fleet's gateways have all changed their model, so that the service cannot go on. */
export async function buildServer(
  config: Config<"serve">,
  context: Context,
  onError: (error: unknown) => void,
): Promise<Server> {
  const { cleanup, cancel, draining } = context;
  const { host, port, tasks, agent, agent_command, gateway: shards, remote_runners: isLeasing } = config;
  const acceptsWork =
    !config.gateway_only && (isLeasing || (tasks ?? agent ?? agent_command ?? shards[0]) !== undefined);
  const monitor = await buildMonitor(config, context, true);
  const viewer = cleanup.own(viewerThread({ stores: [config.store], yields: true }));
  const health = cleanup.own(healthThread(config.store));
  // The port opens before the checks have passed and the service exists.
  let isReady = false;
  let service: RolloutService | undefined;
  let fleet: Fleet | undefined;
  let checks: LogprobChecks | undefined;
  /** For a server with no agent. Until an agent that runs elsewhere needs the ledger, a `run` can have it. */
  let openDeliveries: (() => RolloutService) | undefined;

  function onceBuilt<Part>(part: Part | undefined): Part {
    if (!part) throw acceptsWork ? starting() : noWork();
    return part;
  }

  function anyService(): RolloutService {
    service ??= openDeliveries?.();
    if (!service) throw starting();
    return service;
  }

  function addRoutes(app: Hono<Env>, adminKey: string): void {
    failHealthWhile(app, () => !isReady, starting);
    app.get("/openapi.json", (c) => c.json(openApiDocument()));
    addMetricsRoute(app, monitor, adminKey);
    addRolloutRoutes(app, adminOnly(adminKey), { service: () => onceBuilt(service), anyService });
    addLogprobCheckRoute(app, adminOnly(adminKey), () => onceBuilt(checks));
    addHealthRoute(app, adminOnly(adminKey), health);
    addFleetRoutes(app, adminOnly(adminKey), () => {
      if (!acceptsWork || !isLeasing) throw noFleet();
      return onceBuilt(fleet);
    });
    addViewerRoutes(app, viewer, { adminKey });
  }

  /** For a service whose gateways are elsewhere. */
  async function listenAlone(adminKey: string): Promise<Listener> {
    const app = baseApp(() => draining.aborted);
    addRoutes(app, adminKey);
    const { url, idle } = cleanup.own(await listen(app, host, port));
    return { url, drain: idle };
  }

  async function ready(listener: Listener, adminKey: string): Promise<Server> {
    await listenForMetrics(config, context, monitor, adminKey);
    isReady = true;
    return {
      url: listener.url,
      async drain() {
        // The calls would wait for a trainer that is probably gone.
        if (listener.weights?.().paused) return;
        // The episodes end first, since they need the gateway.
        if (service) await Promise.race([service.drain(), fired(cancel)]);
        // Or its runners would keep a request open for ever.
        fleet?.close();
        await listener.drain(cancel);
      },
    };
  }

  const gatewayParts = { host, port, addRoutes, monitor };
  if (!acceptsWork) {
    if (shards.length > 0) throw new InputError("--gateway-only cannot be used with --gateway");
    const { gateway, adminKey } = await buildGateway(config, context, gatewayParts);
    const client = cleanup.own(new GatewayClient(gateway.url, adminKey, cancel));
    const info = await client.info(cancel);
    openDeliveries = () => {
      if (cancel.aborted) throw shuttingDown();
      const ledger = cleanup.own(borrowLedger(config.store));
      checks = new LogprobChecks(ledger);
      return buildDeliveries(config, context, { ledger, gateways: singleGateway(client), info, monitor, onError });
    };
    return ready(gateway, adminKey);
  }
  const here = isLeasing ? undefined : await buildRunner(config, context, { ownsStore: true });
  const runner = here ?? (await planRunner(config, context));
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  const { gateways, info, own, adminKey } = await connectGateways(
    config,
    context,
    gatewayParts,
    isLeasing ? { onOutdated: onError } : undefined,
  );
  const listener = own?.gateway ?? (await listenAlone(adminKey));
  const players = here ? { runner: here } : { runner, fleet: buildFleet(config, runner, { info, adminKey }, monitor) };
  service = await buildService(config, context, { ...players, ledger, gateways, info, monitor, onError });
  // It closes before the service, which would otherwise wait for each runner's answer.
  fleet = players.fleet && cleanup.own(players.fleet);
  checks = new LogprobChecks(ledger);
  const { running, finished } = service.status().groups;
  if (running + finished > 0) log.info(`Resuming: ${running} groups to run, and ${finished} to be acknowledged.`);
  return ready(listener, adminKey);
}
