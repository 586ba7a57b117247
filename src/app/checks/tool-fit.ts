// Refuses work that needs tools or images with a model that cannot take them, since every episode would score 0.
import type { GatewayInfo, SessionResult } from "../../../common/api.js";
import { UNREAD_CALL } from "../../../common/api.js";
import { builtinAgent } from "../../../runner/agents/agent.js";
import { offersTools } from "../../../runner/graders/index.js";
import type { AttemptResult } from "../../../runner/task/outcome.js";
import { imagesOf } from "../../../runner/task/prompt.js";
import type { TaskCheck } from "../../../runner/task/task.js";
import { episodeTools } from "../../../runner/tools/toolbox.js";
import type { EpisodeConfig } from "../../settings/commands.js";
import type { RunnerPlan } from "../runner.js";

type ToolSupport = Pick<GatewayInfo, "supports_tools" | "no_tools">;
type Support = ToolSupport & Pick<GatewayInfo, "images" | "no_images">;
type FitConfig = Pick<EpisodeConfig, "allow_unread_tools">;

const causeOf = ({ no_tools }: ToolSupport): string =>
  no_tools?.cause ?? "the gateway's model cannot call them; see its --family and --chat-template";

/**
 * Fenced blocks are for a model that has no calls. One that has its own would be trained on another protocol than it is
 * used with, and often ignores this one.
 */
function toolCheck(config: FitConfig, { agent, toolbox }: RunnerPlan, info: ToolSupport): TaskCheck {
  if (agent !== builtinAgent || config.allow_unread_tools || info.no_tools?.chat_only !== false) return () => null;
  return ({ tools, grader }) => {
    const { sandbox, host } = episodeTools(tools, toolbox);
    return sandbox.some((name) => name !== "finish") || host.length > 0 || offersTools(grader)
      ? `it needs tools, and ${causeOf(info)}. With --family plain, builtin asks for fenced blocks instead`
      : null;
  };
}

/** Why this model cannot play a task. */
export function modelCheck(config: FitConfig, runner: RunnerPlan, info: Support): TaskCheck {
  const checkTools = toolCheck(config, runner, info);
  const blind = `it has images, and ${info.no_images ?? "the gateway shows its model none"}`;
  return (task) => (!info.images && imagesOf(task).length > 0 ? blind : checkTools(task));
}

/** What is known before any episode. */
export function whyUnfit(
  config: FitConfig & { readonly limit?: number | undefined },
  runner: RunnerPlan,
  info: Support,
): string | null {
  const { agent, tasks } = runner;
  if (agent.needsTools && !info.supports_tools)
    return `${agent.name} acts only through tool calls, and ${causeOf(info)}. mini-swe-agent and openhands can do without`;
  const check = modelCheck(config, runner, info);
  const task = tasks.slice(0, config.limit).find(check);
  return task ? `the task ${task.id} cannot be played: ${check(task)}` : null;
}

/** Why the run would stop if its agent offered tools, or null if it may. */
export const toolRefusal = (config: FitConfig, info: ToolSupport): string | null =>
  info.supports_tools || config.allow_unread_tools
    ? null
    : `the agent offers the model tools, and ${causeOf(info)}. ` +
      "Or use an agent that does without, such as mini-swe-agent. If this one reads calls from the text itself, set --allow-unread-tools";

export type TrialResult = Omit<AttemptResult, "session"> & { readonly session: SessionResult | null };

/** A trial trains nothing, so what any process sent counts, and what the policy wrote too. */
export function whyTrialIsUnfit(
  config: FitConfig,
  info: ToolSupport,
  { warnings, session }: TrialResult,
): string | null {
  const warned = (...codes: string[]): boolean => warnings.some(({ code }) => codes.includes(code));
  if (warned("tools_not_rendered", "tools_not_parsed")) return toolRefusal(config, info);
  const hasCall = session?.conversations?.some(({ messages, replies }) =>
    messages.some(({ tool_calls }, at) => tool_calls && (replies?.some(({ message }) => message === at) ?? true)),
  );
  return warned(UNREAD_CALL) && !hasCall && !config.allow_unread_tools
    ? "the model wrote what looks like a tool call, and none was read. Name its format with --family, or turn on a hosted API's tool parser"
    : null;
}
