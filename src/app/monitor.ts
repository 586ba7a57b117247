// Sets up the log and the metrics of `run` and `serve`.
import type { Hono } from "hono";
import { adminOnly, baseApp, type Env, listen } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import { addSecrets, secretsOfUrl } from "../../common/secrets.js";
import type { ValuesOf } from "../../common/setting.js";
import { Monitor } from "../observe/monitor.js";
import type { RunConfig } from "../settings/commands.js";
import type { OPERATIONS } from "../settings/server.js";
import type { Context } from "./context.js";
import { findAdminKey } from "./store.js";

type OperationsConfig = ValuesOf<typeof OPERATIONS>;
type MonitorConfig = OperationsConfig & Pick<RunConfig, "gateway" | "engine" | "grader_env" | "store">;

/** Call it before anything is logged, since it names the secrets to hide. */
export async function buildMonitor(
  config: MonitorConfig,
  { draining }: Context,
  hasMetrics: boolean,
): Promise<Monitor> {
  log.level = config.log_level;
  const key = config.gateway.length > 0 ? findAdminKey(config.store) : undefined;
  const urls = [...config.engine, ...config.gateway];
  addSecrets([key, ...urls.flatMap(secretsOfUrl), ...config.grader_env.map((name) => process.env[name])]);
  const metrics = hasMetrics ? new (await import("../observe/metrics.js")).Metrics(draining) : undefined;
  return new Monitor(metrics, config.log_format === "json" ? "info" : "debug");
}

export function addMetricsRoute(app: Hono<Env>, { metrics }: Monitor, adminKey: string): void {
  if (metrics) app.get("/metrics", adminOnly(adminKey), () => metrics.response());
}

/** Opens --metrics-port, if it is set. */
export async function listenForMetrics(
  config: OperationsConfig,
  context: Context,
  monitor: Monitor,
  adminKey: string,
  addRoutes?: (app: Hono<Env>) => void,
): Promise<void> {
  const { metrics_host: host, metrics_port: port } = config;
  if (port === undefined) return;
  const app = baseApp(() => context.draining.aborted);
  addMetricsRoute(app, monitor, adminKey);
  addRoutes?.(app);
  const { url } = context.cleanup.own(await listen(app, host, port, "--metrics-host and --metrics-port"));
  log.write({ level: "info", event: "metrics", message: `Metrics are at ${url}/metrics`, fields: { url } });
}
