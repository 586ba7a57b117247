import type { CommandResult } from "../sidecar/protocol.js";
import { tryParseObject } from "../src/shared/json.js";
import { AgentClock } from "./agent-clock.js";
import type { GatewayClient } from "./gateway-client.js";
import type { ScoredOutcome } from "./outcome.js";
import type { Sandbox } from "./sandbox/sandbox.js";
import { Tunnel } from "./tunnel.js";

export const PRESETS = ["builtin"] as const;

export type AgentSpec = { readonly preset: (typeof PRESETS)[number] } | { readonly command: string };

export interface AgentJob {
  readonly agent: AgentSpec;
  readonly prompt: string;
  readonly stepLimit: number;
  readonly timeoutMs: number;
  readonly gateway: GatewayClient;
  readonly sessionId: string;
  readonly cancel: AbortSignal;
}

/** What the host saw. Nothing that the agent printed is part of it. */
export interface AgentRun {
  readonly process: CommandResult;
  readonly outcome: ScoredOutcome;
  readonly tunnelFault: string | undefined;
}

/** The last line of output that is a JSON object. It is kept for people, and never decides blame or reward. */
export function parseAgentResult(stdout: string): Record<string, unknown> | null {
  for (const line of stdout.split(/[\r\n]/).reverse()) {
    const value = line.trimStart().startsWith("{") && tryParseObject(line);
    if (value) return value;
  }
  return null;
}

function environment(origin: string): Record<string, string> {
  const key = "rollcage";
  const baseUrl = `${origin}/v1`;
  return {
    OPENAI_BASE_URL: baseUrl,
    OPENAI_API_BASE: baseUrl,
    OPENAI_API_KEY: key,
    ANTHROPIC_BASE_URL: origin,
    ANTHROPIC_API_KEY: key,
  };
}

function outcomeOf({ stopped, exitCode }: CommandResult, tunnel: Tunnel): ScoredOutcome {
  if (tunnel.budgetSpent.aborted) return "budget_exhausted";
  if (stopped) return "agent_timeout";
  if (exitCode === 0) return "completed";
  return tunnel.lastError === "context_length_exceeded" ? "budget_exhausted" : "agent_failed";
}

/** When this resolves, the tunnel is closed and none of the agent's processes is left. */
export async function runAgent(sandbox: Sandbox, job: AgentJob): Promise<AgentRun> {
  const clock = new AgentClock(job.timeoutMs, job.stepLimit);
  const tunnel = new Tunnel(sandbox.link, job.gateway, job.sessionId, clock);
  const stop = AbortSignal.any([clock.expired, tunnel.budgetSpent, job.cancel]);
  const revoke = (): void => tunnel.revoke();
  stop.addEventListener("abort", revoke);
  try {
    const origin = await tunnel.open();
    const input = { task: job.prompt, gateway_url: `${origin}/v1`, agent: { step_limit: job.stepLimit } };
    const stdin = Buffer.from(JSON.stringify(input)).toString("base64");
    const script = "command" in job.agent ? job.agent.command : sandbox.sidecar(job.agent.preset);
    const process = await sandbox.run(script, { stdin, env: environment(origin), stop });
    await tunnel.close();
    return { process, outcome: outcomeOf(process, tunnel), tunnelFault: tunnel.fault };
  } finally {
    stop.removeEventListener("abort", revoke);
    revoke();
    clock.stop();
  }
}
