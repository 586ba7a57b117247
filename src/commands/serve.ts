import { writeSync } from "node:fs";
import type { Hono } from "hono";
import { fired } from "../../common/async.js";
import { InputError } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { adminOnly, baseApp, type Env, failHealthWhile, type Listening, listen } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import { readKey } from "../../common/secrets.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import { adminKeyPath } from "../app/admin-key.js";
import type { Context } from "../app/context.js";
import { openGateway } from "../app/gateway.js";
import { openApiDocument } from "../app/openapi.js";
import { connectGateways, prepareSandboxes } from "../app/prepare.js";
import { openRollouts } from "../app/service.js";
import { Monitor } from "../observe/monitor.js";
import { byteProgress } from "../observe/progress.js";
import { addRolloutRoutes } from "../rollouts/routes.js";
import type { RolloutService } from "../rollouts/service.js";
import type { Config } from "../settings/commands.js";
import { DEFAULT_DRAIN_S } from "../settings/server.js";
import { ReadingThread } from "../viewer/reading-thread.js";
import { addViewerRoutes, VIEWER_PATH } from "../viewer/routes.js";

type ServeConfig = Config<"serve">;

interface ServeContext extends Context {
  readonly monitor: Monitor;
  readonly viewer: ReadingThread;
  /** The port opens before the checks have passed and the service exists. */
  isStarting(): boolean;
}

interface Served {
  readonly url: string;
  readonly adminKey: string;
  readonly service?: RolloutService;
  /** The service's own, when its gateways are elsewhere. */
  readonly server?: Listening | undefined;
}

const starting = (): ApiError => new ApiError("unavailable", "the server is starting");

const routesFor =
  ({ monitor, viewer, isStarting }: ServeContext, service: () => RolloutService) =>
  (app: Hono<Env>, adminKey: string): void => {
    failHealthWhile(app, isStarting, starting);
    app.get("/openapi.json", (c) => c.json(openApiDocument()));
    monitor.addRoutes(app, adminKey);
    addRolloutRoutes(app, adminOnly(adminKey), service);
    addViewerRoutes(app, viewer, { adminKey });
  };

async function serveGateway(config: ServeConfig, context: ServeContext): Promise<Served> {
  if (config.gateway.length > 0) throw new InputError("--gateway-only cannot be used with --gateway");
  const addRoutes = routesFor(context, () => {
    throw new ApiError("not_found", "this server accepts no work: start it with --tasks, --agent or --agent-command");
  });
  const { host, port } = config;
  return openGateway(config, { ...context, host, port, addRoutes, progress: byteProgress() });
}

async function serveRollouts(config: ServeConfig, context: ServeContext, fail: AbortController): Promise<Served> {
  const { cleanup, draining } = context;
  const { host, port } = config;
  const sandboxing = await prepareSandboxes(config, context, true);
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  let service: RolloutService | undefined;
  const addRoutes = routesFor(context, () => {
    if (!service) throw starting();
    return service;
  });
  const connected = await connectGateways(config, context, { host, port, addRoutes });
  let url = connected.ownUrl;
  let server: Listening | undefined;
  if (url === undefined) {
    const app = baseApp(() => draining.aborted);
    addRoutes(app, connected.adminKey);
    server = cleanup.own(await listen(app, host, port));
    url = server.url;
  }
  const onError = (error: unknown): void => fail.abort(error);
  service = await openRollouts(config, { ...connected, sandboxing, ledger, onError }, context);
  const { running, finished } = service.status().groups;
  if (running + finished > 0) log.info(`Resuming: ${running} groups to run, and ${finished} to be acknowledged.`);
  return { url, adminKey: connected.adminKey, service, server };
}

/** The episodes end first, since they need the gateway. */
async function drain({ service, server }: Served, { cancel, monitor: { gateway } }: ServeContext): Promise<void> {
  // The calls would wait for a trainer that is probably gone.
  if (gateway?.weights().paused) return;
  if (service) await Promise.race([service.drain(), fired(cancel)]);
  await (gateway?.drain(cancel) ?? server?.idle(cancel));
}

export async function serve(config: ServeConfig, given: Context): Promise<number> {
  const monitor = await Monitor.open(config, given, true);
  const fail = new AbortController();
  const cancel = AbortSignal.any([given.cancel, fail.signal]);
  const viewer = given.cleanup.own(new ReadingThread({ stores: [config.store], yields: true }));
  let isReady = false;
  const context = { ...given, cancel, monitor, viewer, isStarting: () => !isReady };
  const hasWork = (config.tasks ?? config.agent ?? config.agent_command ?? config.gateway[0]) !== undefined;
  const served = await (hasWork && !config.gateway_only
    ? serveRollouts(config, context, fail)
    : serveGateway(config, context));
  const { url } = served;
  await monitor.listen(served.adminKey, context);
  // A parent that holds our input ends us with SIGTERM when it has no more use for our work.
  context.allowDrain(config.drain_timeout ?? (config.until_eof ? 0 : DEFAULT_DRAIN_S));
  isReady = true;
  log.sink({ level: "info", event: "serving", message: `Serving on ${url}`, fields: { url } });
  // The parent reads this line. It goes past the log, whose format and masking of secrets could change it.
  if (config.until_eof) writeSync(1, `${JSON.stringify({ url })}\n`);
  log.info(`The admin key is in ${readKey("ROLLCAGE_ADMIN_KEY") ? "ROLLCAGE_ADMIN_KEY" : adminKeyPath(config.store)}`);
  log.info(`The viewer is at ${url}${VIEWER_PATH}`);
  await Promise.race([fired(cancel), fired(context.draining)]);
  if (!cancel.aborted) await drain(served, context);
  fail.signal.throwIfAborted();
  return 0;
}
