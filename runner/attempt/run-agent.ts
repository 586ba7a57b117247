import { posix } from "node:path";
import { tryParseObject } from "../../common/json.js";
import type { CommandResult } from "../../sidecar/link/protocol.js";
import { type Agent, activated, type Launch, type LaunchContext } from "../agents/agent.js";
import { withSkillList } from "../agents/skills.js";
import { logOf, type Sandbox } from "../sandbox/sandbox.js";
import { watchWorkFolders } from "../sandbox/work-state.js";
import { InfrastructureError, type ScoredOutcome } from "../task/outcome.js";
import { hasWholeMachine, type Task } from "../task/task.js";
import { ToolCalls } from "../tools/tool-calls.js";
import type { HostTool } from "../tools/toolbox.js";
import { episodeTools } from "../tools/toolbox.js";
import type { AttemptSandbox } from "./attempt-sandbox.js";
import type { AttemptSession } from "./attempt-session.js";
import { AgentClock } from "./clock.js";
import type { AttemptJob, AttemptSettings } from "./job.js";
import { whyNoReplay } from "./replay-safety.js";
import { Tunnel } from "./tunnel.js";

/** An attempt under way. */
export interface LiveAttempt {
  readonly job: AttemptJob;
  readonly settings: AttemptSettings;
  readonly session: AttemptSession;
  readonly sandbox: AttemptSandbox;
  /** An earlier step's agent has been in the sandbox. */
  readonly isLaterStep?: boolean;
  readonly hasNextStep?: boolean;
}

/** What the host saw. Nothing that the agent printed is part of it. */
export interface AgentRun {
  readonly process: CommandResult;
  readonly outcome: ScoredOutcome;
  readonly tunnelFault: string | undefined;
  /** Why a host tool failed, through no fault of the policy's. */
  readonly toolFault: string | undefined;
  /** Why no episode of this agent and model can be fair. */
  readonly refusal: string | null;
}

/** The rest is for setup, the model's replies and grading. */
const AGENTS_SHARE_OF_LIFETIME = 0.5;

/** The last line of output that is a JSON object. It is kept for people, and never decides blame or reward. */
export function parseAgentResult(stdout: string): Record<string, unknown> | null {
  for (const line of stdout.split(/[\r\n]/).reverse()) {
    const value = line.trimStart().startsWith("{") && tryParseObject(line);
    if (value) return value;
  }
  return null;
}

interface Start extends Pick<LiveAttempt, "isLaterStep"> {
  readonly task: Task;
  readonly agent: Agent;
  readonly sandbox: Sandbox;
  readonly stop: AbortSignal;
}

/** Writes the agent's own files, and gives what starts it. */
export async function prepareLaunch(
  { task, agent, sandbox, stop, isLaterStep }: Start,
  given: Pick<LaunchContext, "tools" | "origin" | "stepLimit" | "model">,
): Promise<Launch> {
  const { system, skills } = task;
  const prompt = skills && !agent.takesSkills ? await withSkillList(task.prompt, skills, sandbox, stop) : task.prompt;
  const launch = agent.launch({ ...given, prompt, system, skills, isWholeMachine: hasWholeMachine(task), sandbox });
  const files = Object.entries(launch.files).map(([path, text]) => [posix.resolve(sandbox.home, path), text]);
  const written = await sandbox.writeFiles(Object.fromEntries(files), stop);
  // An earlier step's agent can have broken the home folder, and must not get out of its grade by that.
  if (written.exitCode !== 0 && !isLaterStep)
    throw new InfrastructureError("setup_failed", `the agent's files could not be written: ${logOf(written)}`);
  return launch;
}

function outcomeOf({ stopped, exitCode }: CommandResult, tunnel: Tunnel): ScoredOutcome {
  if (tunnel.budgetSpent.aborted) return "budget_exhausted";
  if (stopped) return "agent_timeout";
  if (tunnel.lastError === "context_length_exceeded") return "budget_exhausted";
  return exitCode === 0 ? "completed" : "agent_failed";
}

/** When this resolves, the tunnel is closed and, but in a whole machine, none of the agent's processes is left. */
export async function runAgent(attempt: LiveAttempt, graderTools: readonly HostTool[]): Promise<AgentRun> {
  const { task, sampling, limits } = attempt.job;
  const { agent, toolbox, agentTimeoutS, provider, toolRefusal, visit } = attempt.settings;
  const { current: sandbox, cancel } = attempt.sandbox;
  // An agent that stalled until the service ended its sandbox would get no reward in place of 0.
  const longestS = AGENTS_SHARE_OF_LIFETIME * (provider.lifetimeS?.() ?? Number.POSITIVE_INFINITY);
  const clock = new AgentClock(Math.min(task.agent_timeout_s ?? agentTimeoutS, longestS) * 1000, limits.turns);
  const { activate } = task;
  const model = { ...attempt.settings.model, maxTokens: sampling.max_tokens };
  const tools = episodeTools(task.tools, toolbox, graderTools);
  const toolCalls = new ToolCalls(tools.host, clock, agent.listsTools, model.seesImages);
  const refusesTools = toolRefusal !== null;
  const tunnel = new Tunnel(sandbox.link, { agent, refusesTools, clock, toolCalls, ...attempt.session.forTunnel() });
  const stop = AbortSignal.any([
    clock.expired,
    tunnel.budgetSpent,
    tunnel.toolsRefused,
    tunnel.diverged,
    toolCalls.failed,
    cancel,
  ]);
  const revoke = (): void => tunnel.revoke();
  stop.addEventListener("abort", revoke);
  // While the link is down, the agent may be waiting for a call that we have not heard of.
  const stopWatching = sandbox.link.watchOutages(() => clock.pause());
  try {
    const origin = await tunnel.open();
    const start = { task, agent, sandbox, stop, isLaterStep: attempt.isLaterStep ?? false };
    const launch = await prepareLaunch(start, { tools, origin, stepLimit: limits.turns, model });
    if (whyNoReplay(task, toolbox) === null) await watchWorkFolders(sandbox, task.writable).finally(clock.pause());
    const { stdin, env } = launch;
    const agentEnded = sandbox.run(activated(activate, launch.script), { stdin, env, stop });
    await visit?.({ sandbox, env, prelude: activated(activate, ""), isLastStep: !attempt.hasNextStep, agentEnded });
    const process = await agentEnded;
    await tunnel.close();
    const refusal = tunnel.toolsRefused.aborted ? toolRefusal : null;
    return {
      process,
      refusal,
      outcome: outcomeOf(process, tunnel),
      tunnelFault: tunnel.fault,
      toolFault: toolCalls.fault,
    };
  } finally {
    stop.removeEventListener("abort", revoke);
    stopWatching();
    revoke();
    clock.stop();
  }
}
