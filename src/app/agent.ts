// Builds an agent from its settings.

import { InputError } from "../../common/errors.js";
import { Installer } from "../../common/install/installer.js";
import { log } from "../../common/log.js";
import { type Agent, builtinAgent, commandAgent } from "../../runner/agents/agent.js";
import { buildPreset, presetIdOf } from "../../runner/agents/build.js";
import { loadPreset } from "../../runner/agents/load-preset.js";
import type { Preset } from "../../runner/agents/preset.js";
import { presetAgent } from "../../runner/agents/preset-agent.js";
import type { AgentNeeds } from "../../runner/sandbox/provider.js";
import { hasHistory, imagesOf } from "../../runner/task/prompt.js";
import type { Task } from "../../runner/task/task.js";
import type { RunnerConfig } from "../settings/commands.js";

type AgentConfig = Partial<Pick<RunnerConfig, "agent" | "agent_command" | "agent_source">>;

interface BuiltAgent {
  readonly agent: Agent;
  /** Unset for an agent that needs no installation. */
  readonly needs?: AgentNeeds;
}

export async function presetOf({ agent = "builtin", agent_command }: AgentConfig): Promise<Preset | undefined> {
  return agent_command || agent === "builtin" ? undefined : loadPreset(agent);
}

export function checkPrompt(task: Task, preset: Preset | undefined): string | null {
  if (preset && imagesOf(task).length > 0 && !preset.images.mention)
    return `prompt: it has images, which ${preset.name} cannot be given: its preset has no images.mention`;
  // To an agent that starts from one text, a conversation would be another task.
  return preset && !preset.takes_history && hasHistory(task)
    ? `prompt: it has earlier turns, and ${preset.name} starts from one text. Use builtin or --agent-command, ` +
        "or extend the preset with takes_history: true to give it a transcript"
    : null;
}

/** For a process that runs no sandboxes: a preset is not installed. */
export async function describeAgent(config: AgentConfig, cancel: AbortSignal): Promise<Agent> {
  const preset = await presetOf(config);
  if (!preset) return (await buildAgent(config, cancel)).agent;
  return presetAgent(preset, await presetIdOf(preset, config.agent_source));
}

export async function buildAgent(config: AgentConfig, cancel: AbortSignal): Promise<BuiltAgent> {
  const { agent_command: command, agent_source: source } = config;
  const preset = await presetOf(config);
  if (!preset) {
    if (source !== undefined) throw new InputError("--agent-source needs a preset that is installed from a folder");
    return { agent: command ? commandAgent(command) : builtinAgent };
  }
  const { folder, id } = await buildPreset(
    preset,
    source,
    new Installer((step) => log.info(`Building ${preset.name}: ${step}`), cancel),
  );
  return { agent: presetAgent(preset, id), needs: { folder, name: preset.name, writable: preset.writable } };
}
