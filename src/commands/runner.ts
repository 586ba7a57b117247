import { InputError } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { failHealthWhile } from "../../common/http/server.js";
import { addSecrets, secretsOfUrl } from "../../common/secrets.js";
import type { Context } from "../app/context.js";
import { buildLeaseholder } from "../app/leaseholder.js";
import { buildMonitor, listenForMetrics } from "../app/monitor.js";
import { findAdminKey } from "../app/store.js";
import type { Config } from "../settings/commands.js";
import { DEFAULT_DRAIN_S } from "../settings/server.js";

/** Resolves when it is cancelled, or has drained. */
export async function runner(config: Config<"runner">, context: Context): Promise<void> {
  const { service: url } = config;
  if (url === undefined) throw new InputError("--service is needed: the URL of a `serve --remote-runners`");
  const adminKey = findAdminKey(config.store);
  if (!adminKey) throw new InputError("--service: set ROLLCAGE_ADMIN_KEY to the service's admin key");
  addSecrets([adminKey, ...secretsOfUrl(url)]);
  const monitor = await buildMonitor(
    { ...config, gateway: [], engine: [] },
    context,
    config.metrics_port !== undefined,
  );
  let hasJoined = false;
  const notYet = (): ApiError => new ApiError("unavailable", "the runner has not joined its service yet");
  await listenForMetrics(config, context, monitor, adminKey, (app) => failHealthWhile(app, () => !hasJoined, notYet));
  const leaseholder = await buildLeaseholder(config, context, { url, adminKey, monitor });
  await leaseholder.work(() => {
    hasJoined = true;
    context.allowDrain(config.drain_timeout ?? DEFAULT_DRAIN_S);
  });
}
