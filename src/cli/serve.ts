import { once } from "node:events";
import { adminKeyPath } from "../admin-key.js";
import type { Config } from "../config/options.js";
import { openGateway } from "../open-gateway.js";
import type { CommandContext } from "./context.js";
import { byteProgress, say } from "./terminal.js";

export async function serve(config: Config<"serve">, context: CommandContext): Promise<number> {
  const { host, port } = config;
  const { url } = await openGateway(config, { ...context, host, port, progress: byteProgress(), alarm: say });
  say(`Serving on ${url}`);
  say(
    `The admin key is in ${process.env.ROLLCAGE_ADMIN_KEY?.trim() ? "ROLLCAGE_ADMIN_KEY" : adminKeyPath(config.store)}`,
  );
  if (!context.cancel.aborted) await once(context.cancel, "abort");
  return 0;
}
