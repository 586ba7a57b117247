// Builds the tools that the host offers an agent, and refuses a task that needs others.
import { digestOf } from "../../common/digest.js";
import { InputError } from "../../common/errors.js";
import type { Preset } from "../../runner/agents/preset.js";
import { offersTools } from "../../runner/graders/index.js";
import type { TaskCheck } from "../../runner/task/task.js";
import type { HostTool } from "../../runner/tools/toolbox.js";
import { episodeTools, SANDBOX_TOOLS, type Toolbox } from "../../runner/tools/toolbox.js";
import type { RunnerConfig } from "../settings/commands.js";
import type { Context, RunnerPart } from "./context.js";

export interface Tools extends RunnerPart<Toolbox> {
  readonly checkTask: TaskCheck;
}

const HINTS = new Map([
  ["search", "set --search"],
  ["fetch", "set --fetch-allow"],
]);

function lacking(names: readonly string[], host: readonly HostTool[]): string | null {
  const known = [...SANDBOX_TOOLS, ...host.map(({ name }) => name)];
  const name = names.find((each) => !known.includes(each));
  if (name === undefined) return null;
  const hint = HINTS.get(name) ?? `it has ${known.join(", ")}`;
  return `this run has no tool ${JSON.stringify(name)}; ${hint}`;
}

export async function buildTools(
  config: RunnerConfig,
  preset: Preset | undefined,
  { cancel }: Context,
): Promise<Tools> {
  const research =
    config.search !== undefined || config.fetch_allow.length > 0
      ? await (await import("./research-tools.js")).buildResearchTools(config, cancel)
      : undefined;
  const host = research?.value ?? [];
  const offered = config.tool.length > 0 ? [...new Set(config.tool)] : undefined;
  const unknown = lacking(config.tool, host);
  if (unknown) throw new InputError(`--tool: ${unknown}`);
  const toolbox = { host, offered };

  const checkTask: TaskCheck = ({ tools, grader }) => {
    const problem = lacking(tools ?? [], host);
    if (problem) return `tools: ${problem}`;
    if (!preset || preset.mcp) return null;
    const field = episodeTools(tools, toolbox).host.length > 0 ? "tools" : offersTools(grader) && "grader";
    return field ? `${field}: it needs host tools, which ${preset.name} cannot get: its preset has no mcp key` : null;
  };
  const identity = {
    ...(offered && { tools: offered }),
    ...research?.identity,
    ...(preset && (research || config.resources_server.length > 0) && { mcp: digestOf(preset.mcp) }),
  };
  return { value: toolbox, identity, privatePaths: research?.privatePaths ?? [], checkTask };
}
