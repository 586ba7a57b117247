import { log } from "../../common/log.js";
import { openAgent } from "../app/agent.js";
import type { CommandContext } from "../app/context.js";
import type { Config } from "../settings/commands.js";

export async function buildSidecar(config: Config<"sidecar">, { cancel }: CommandContext): Promise<number> {
  const { needs } = await openAgent(config, cancel);
  if (needs) console.log(needs.folder);
  else log.info("The built-in agent is part of the sidecar, so there is nothing to build.");
  return 0;
}
