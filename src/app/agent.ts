// Builds an agent from its settings.

import { InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { type Agent, builtinAgent, commandAgent } from "../../runner/agents/agent.js";
import { buildPreset } from "../../runner/agents/build.js";
import { Installer } from "../../runner/agents/installer.js";
import { loadPreset } from "../../runner/agents/load-preset.js";
import { presetAgent } from "../../runner/agents/preset-agent.js";
import type { AgentNeeds } from "../../runner/sandbox/provider.js";
import type { RunnerConfig } from "../settings/commands.js";

type AgentConfig = Partial<Pick<RunnerConfig, "agent" | "agent_command" | "agent_source">>;

interface BuiltAgent {
  readonly agent: Agent;
  /** Unset for an agent that needs no installation. */
  readonly needs?: AgentNeeds;
}

export async function buildAgent(
  { agent: name = "builtin", agent_command: command, agent_source: source }: AgentConfig,
  cancel: AbortSignal,
): Promise<BuiltAgent> {
  if (command || name === "builtin") {
    if (source !== undefined) throw new InputError("--agent-source needs a preset that is installed from a folder");
    return { agent: command ? commandAgent(command) : builtinAgent };
  }
  const preset = await loadPreset(name);
  const { folder, id } = await buildPreset(
    preset,
    source,
    new Installer((step) => log.info(`Building ${preset.name}: ${step}`), cancel),
  );
  return { agent: presetAgent(preset, id), needs: { folder, name: preset.name, writable: preset.writable } };
}
