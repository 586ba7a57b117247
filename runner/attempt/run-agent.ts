import { posix } from "node:path";
import { tryParseObject } from "../../common/json.js";
import type { CommandResult } from "../../sidecar/link/protocol.js";
import { activated } from "../agents/activate.js";
import type { Agent, Launch, ModelFacts } from "../agents/agent.js";
import type { GatewayClient } from "../gateways/client.js";
import { logOf, type Sandbox } from "../sandbox/sandbox.js";
import { InfrastructureError, type ScoredOutcome } from "../task/outcome.js";
import type { Task } from "../task/task.js";
import type { HostTool } from "../tools/tool.js";
import { ToolCalls } from "../tools/tool-calls.js";
import { episodeTools, type Toolbox } from "../tools/toolbox.js";
import { AgentClock } from "./clock.js";
import { Tunnel } from "./tunnel.js";

export interface AgentJob {
  readonly agent: Agent;
  readonly model: ModelFacts;
  readonly task: Pick<Task, "prompt" | "system" | "tools" | "activate">;
  readonly toolbox: Toolbox;
  /** Those that the task's grader brings to this episode. */
  readonly graderTools: readonly HostTool[];
  readonly stepLimit: number;
  readonly timeoutMs: number;
  readonly gateway: GatewayClient;
  readonly sessionId: string;
  readonly cancel: AbortSignal;
  /** Called for each of the model's replies that was passed on whole. */
  readonly onReply: (replyId: string) => void;
}

/** What the host saw. Nothing that the agent printed is part of it. */
export interface AgentRun {
  readonly process: CommandResult;
  readonly outcome: ScoredOutcome;
  readonly tunnelFault: string | undefined;
  /** Why a host tool failed, through no fault of the policy's. */
  readonly toolFault: string | undefined;
}

/** The last line of output that is a JSON object. It is kept for people, and never decides blame or reward. */
export function parseAgentResult(stdout: string): Record<string, unknown> | null {
  for (const line of stdout.split(/[\r\n]/).reverse()) {
    const value = line.trimStart().startsWith("{") && tryParseObject(line);
    if (value) return value;
  }
  return null;
}

async function writeHomeFiles(sandbox: Sandbox, { homeFiles }: Launch, stop: AbortSignal): Promise<void> {
  const files = Object.entries(homeFiles).map(([path, text]) => [posix.join(sandbox.home, path), text]);
  const written = await sandbox.writeFiles(Object.fromEntries(files), stop);
  if (written.exitCode !== 0)
    throw new InfrastructureError("setup_failed", `the agent's files could not be written: ${logOf(written)}`);
}

function outcomeOf({ stopped, exitCode }: CommandResult, tunnel: Tunnel): ScoredOutcome {
  if (tunnel.budgetSpent.aborted) return "budget_exhausted";
  if (stopped) return "agent_timeout";
  if (tunnel.lastError === "context_length_exceeded") return "budget_exhausted";
  return exitCode === 0 ? "completed" : "agent_failed";
}

/** When this resolves, the tunnel is closed and none of the agent's processes is left. */
export async function runAgent(sandbox: Sandbox, job: AgentJob): Promise<AgentRun> {
  const clock = new AgentClock(job.timeoutMs, job.stepLimit);
  const { prompt, system, activate } = job.task;
  const tools = episodeTools(job.task.tools, job.toolbox, job.graderTools);
  const toolCalls = new ToolCalls(tools.host, clock, job.agent.listsTools);
  const tunnel = new Tunnel(sandbox.link, { ...job, clock, toolCalls });
  const stop = AbortSignal.any([clock.expired, tunnel.budgetSpent, toolCalls.failed, job.cancel]);
  const revoke = (): void => tunnel.revoke();
  stop.addEventListener("abort", revoke);
  // While the link is down, the agent may be waiting for a call that we have not heard of.
  const stopWatching = sandbox.link.watchOutages(() => clock.pause());
  try {
    const launch = job.agent.launch({ ...job, prompt, system, tools, origin: await tunnel.open(), sandbox });
    await writeHomeFiles(sandbox, launch, stop);
    const process = await sandbox.run(activated(activate, launch.script), {
      stdin: launch.stdin,
      env: launch.env,
      stop,
    });
    await tunnel.close();
    return { process, outcome: outcomeOf(process, tunnel), tunnelFault: tunnel.fault, toolFault: toolCalls.fault };
  } finally {
    stop.removeEventListener("abort", revoke);
    stopWatching();
    revoke();
    clock.stop();
  }
}
