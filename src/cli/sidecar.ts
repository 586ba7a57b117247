import type { Config } from "../config/options.js";
import { openAgent } from "../open-agent.js";
import type { CommandContext } from "./context.js";
import { say } from "./terminal.js";

export async function buildSidecar(config: Config<"sidecar">, { cancel }: CommandContext): Promise<number> {
  const { needs } = await openAgent(config, say, cancel);
  if (needs) console.log(needs.folder);
  else say("The built-in agent is part of the sidecar, so there is nothing to build.");
  return 0;
}
