import { fired } from "../../common/async.js";
import { log } from "../../common/log.js";
import { readKey } from "../../common/secrets.js";
import type { Context } from "../app/context.js";
import { buildServer } from "../app/server.js";
import { adminKeyPath } from "../app/store.js";
import type { Config } from "../settings/commands.js";
import { DEFAULT_DRAIN_S } from "../settings/server.js";
import { VIEWER_PATH } from "../viewer/routes.js";

/** Resolves when it is cancelled, or has drained. */
export async function serve(config: Config<"serve">, context: Context, onReady: (url: string) => void): Promise<void> {
  const failed = new AbortController();
  const cancel = AbortSignal.any([context.cancel, failed.signal]);
  const { url, drain } = await buildServer(config, { ...context, cancel }, (error) => failed.abort(error));
  // A parent that holds our input ends us with SIGTERM when it has no more use for our work.
  context.allowDrain(config.drain_timeout ?? (config.until_eof ? 0 : DEFAULT_DRAIN_S));
  onReady(url);
  log.info(`The admin key is in ${readKey("ROLLCAGE_ADMIN_KEY") ? "ROLLCAGE_ADMIN_KEY" : adminKeyPath(config.store)}`);
  log.info(`The viewer is at ${url}${VIEWER_PATH}`);
  await Promise.race([fired(cancel), fired(context.draining)]);
  if (!cancel.aborted) await drain();
  failed.signal.throwIfAborted();
}
