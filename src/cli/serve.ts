import { once } from "node:events";
import type { Hono } from "hono";
import { GatewayError } from "../../gateway/errors.js";
import type { Env } from "../../gateway/http/model-routes.js";
import { adminOnly, baseApp, listen } from "../../gateway/http/server.js";
import { Ledger } from "../../runner/ledger.js";
import { adminKeyPath } from "../admin-key.js";
import type { Config } from "../config/options.js";
import { openGateway } from "../open-gateway.js";
import { openRollouts } from "../open-rollouts.js";
import { openApiDocument } from "../openapi.js";
import { addRolloutRoutes } from "../rollouts/routes.js";
import type { RolloutService } from "../rollouts/service.js";
import { InputError } from "../shared/errors.js";
import type { CommandContext } from "./context.js";
import { connectGateways, prepareSandboxes } from "./prepare.js";
import { byteProgress, say } from "./terminal.js";

type ServeConfig = Config<"serve">;

const routesFor =
  (service: () => RolloutService) =>
  (app: Hono<Env>, adminKey: string): void => {
    app.get("/openapi.json", (c) => c.json(openApiDocument()));
    addRolloutRoutes(app, adminOnly(adminKey), service);
  };

async function serveGateway(config: ServeConfig, context: CommandContext): Promise<string> {
  if (config.gateway.length > 0) throw new InputError("--gateway-only cannot be used with --gateway");
  const addRoutes = routesFor(() => {
    throw new GatewayError(
      "not_found",
      "this server accepts no work: start it with --tasks, --agent or --agent-command",
    );
  });
  const { host, port } = config;
  return (await openGateway(config, { ...context, host, port, addRoutes, progress: byteProgress(), alarm: say })).url;
}

async function serveRollouts(config: ServeConfig, context: CommandContext, fail: AbortController): Promise<string> {
  const { cleanup } = context;
  const { host, port } = config;
  const sandboxing = await prepareSandboxes(config, context, true);
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  let service: RolloutService | undefined;
  const addRoutes = routesFor(() => {
    if (!service) throw new GatewayError("unavailable", "the server is starting");
    return service;
  });
  const connected = await connectGateways(config, context, { host, port, addRoutes });
  let url = connected.ownUrl;
  if (url === undefined) {
    const app = baseApp(say);
    addRoutes(app, connected.adminKey);
    url = cleanup.own(await listen(app, host, port)).url;
  }
  const onError = (error: unknown): void => fail.abort(error);
  service = await openRollouts(config, { ...connected, sandboxing, ledger, onError }, context);
  const { running, finished } = service.status().groups;
  if (running + finished > 0) say(`Resuming: ${running} groups to run, and ${finished} to be acknowledged.`);
  return url;
}

/** Fires when the process that holds our standard input has ended, however it ended. */
function endOfInput({ cleanup }: CommandContext): AbortSignal {
  const ended = new AbortController();
  process.stdin
    .on("end", () => ended.abort())
    .on("error", () => ended.abort())
    .resume();
  cleanup.own({ close: () => void process.stdin.destroy() });
  return ended.signal;
}

export async function serve(config: ServeConfig, given: CommandContext): Promise<number> {
  const fail = new AbortController();
  const cancel = AbortSignal.any([given.cancel, fail.signal, ...(config.until_eof ? [endOfInput(given)] : [])]);
  const context = { ...given, cancel };
  const hasWork = (config.tasks ?? config.agent ?? config.agent_command ?? config.gateway[0]) !== undefined;
  const url = await (hasWork && !config.gateway_only
    ? serveRollouts(config, context, fail)
    : serveGateway(config, context));
  say(`Serving on ${url}`);
  say(
    `The admin key is in ${process.env.ROLLCAGE_ADMIN_KEY?.trim() ? "ROLLCAGE_ADMIN_KEY" : adminKeyPath(config.store)}`,
  );
  if (!cancel.aborted) await once(cancel, "abort");
  fail.signal.throwIfAborted();
  return 0;
}
