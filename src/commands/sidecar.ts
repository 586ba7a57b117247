import { openAgent } from "../app/agent.js";
import type { CommandContext } from "../app/context.js";
import { say } from "../cli/terminal.js";
import type { Config } from "../settings/options.js";

export async function buildSidecar(config: Config<"sidecar">, { cancel }: CommandContext): Promise<number> {
  const { needs } = await openAgent(config, say, cancel);
  if (needs) console.log(needs.folder);
  else say("The built-in agent is part of the sidecar, so there is nothing to build.");
  return 0;
}
