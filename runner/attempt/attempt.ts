import type { SessionHandle, SessionResult, SessionSpec, SessionStatus } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import type { Agent, ModelFacts } from "../agents/agent.js";
import type { GatewayClient } from "../gateways/client.js";
import type { GraderState } from "../graders/grader.js";
import { beginGrading } from "../graders/index.js";
import { KILLED } from "../sandbox/provider.js";
import { lastWords, logOf } from "../sandbox/sandbox.js";
import type { Passage } from "../schedule/stages.js";
import { graderDigest, startingPointDigest } from "../task/episodes.js";
import {
  type AgentWork,
  type AttemptResult,
  type Graded,
  InfrastructureError,
  type NullOutcome,
  type ScoredOutcome,
  type Verdict,
} from "../task/outcome.js";
import type { Stage } from "../task/stages.js";
import type { Task } from "../task/task.js";
import type { Toolbox } from "../tools/toolbox.js";
import { Workplace } from "./attempt-sandbox.js";
import { collectChanges, type GradingSettings, gradeWork } from "./grading.js";
import { parseAgentResult, runAgent } from "./run-agent.js";

/** What all the episodes of a run share. */
export interface EpisodeSettings extends GradingSettings {
  readonly agent: Agent;
  readonly model: ModelFacts;
  readonly toolbox: Toolbox;
  readonly sampling: SessionSpec["sampling"];
  readonly limits: SessionSpec["limits"] & { readonly turns: number };
  readonly trainAuxiliary: boolean;
  readonly withConversations?: boolean;
  readonly agentTimeoutS: number;
}

export interface AttemptJob {
  readonly task: Task;
  readonly gateway: GatewayClient;
  readonly metadata: SessionSpec["metadata"];
  /** The attempt has already entered `setup`. */
  readonly passage: Passage;
  onSession(sessionId: string): void;
}

/** An error with no outcome of its own gets that of its stage. */
const STAGE_FAILURE: Record<Stage, NullOutcome> = {
  setup: "setup_failed",
  agent: "sandbox_lost",
  grading: "grader_failed",
};
/** The rest is for setup, the model's replies and grading. */
const AGENTS_SHARE_OF_LIFETIME = 0.5;

/** One try at an episode. It owns a session and a sandbox, and closes both whatever happens. */
export class Attempt {
  private stage: Stage = "setup";
  private session: SessionHandle | undefined;
  private readonly workplace: Workplace;
  private readonly replyIds = new Set<string>();
  private work: AgentWork | null = null;
  private warnings: AttemptResult["warnings"] = [];
  private calls: AttemptResult["calls"] = {};
  private agentResult: AttemptResult["agentResult"] = null;
  private readonly logs: AttemptResult["logs"] = {};
  private readonly stageMs: AttemptResult["stageMs"] = {};

  constructor(
    private readonly job: AttemptJob,
    private readonly settings: EpisodeSettings,
  ) {
    this.workplace = new Workplace(job.task, settings);
  }

  async run(): Promise<AttemptResult> {
    try {
      return await this.report(await this.play().catch((error: unknown) => this.blame(error)));
    } finally {
      await this.workplace.close();
    }
  }

  private async play(): Promise<Verdict> {
    const { sessionId, begun } = await this.during("setup", () => this.setUp());
    const { outcome, ranOutOfMemory } = await this.during("agent", () => this.act(sessionId, begun));
    if (ranOutOfMemory && outcome === "agent_failed")
      return { outcome, reward: 0, detail: "the agent exhausted its memory" };
    const { log, ...verdict } = await this.during("grading", () => this.grade(sessionId, begun, outcome));
    this.logs.grading = log;
    return verdict;
  }

  private async during<T>(stage: Stage, work: () => Promise<T>): Promise<T> {
    if (stage !== this.stage) await this.job.passage.enter(stage);
    this.stage = stage;
    this.settings.cancel.throwIfAborted();
    await this.workplace.enter(stage);
    const startedAt = performance.now();
    const result = await work().finally(() => {
      this.stageMs[stage] = Math.round(performance.now() - startedAt);
    });
    this.settings.cancel.throwIfAborted();
    return result;
  }

  private async setUp(): Promise<{ sessionId: string; begun: GraderState }> {
    const { task, gateway, metadata } = this.job;
    const { agent, sampling, limits, trainAuxiliary, verifiers, cancel } = this.settings;
    this.session = await gateway.createSession({
      sampling,
      limits,
      metadata,
      call_rules: [...agent.callRules],
      train_auxiliary: trainAuxiliary,
      ...(this.settings.withConversations && { with_conversations: true }),
    });
    this.job.onSession(this.session.session_id);
    await this.workplace.open();
    return { sessionId: this.session.session_id, begun: await beginGrading({ task, verifiers, cancel }) };
  }

  private async act(
    sessionId: string,
    begun: GraderState,
  ): Promise<{ outcome: ScoredOutcome; ranOutOfMemory: boolean }> {
    const { task, gateway } = this.job;
    const { agent, model, toolbox, limits, agentTimeoutS, provider, cancel } = this.settings;
    // An agent that stalled until the service ended its sandbox would get no reward in place of 0.
    const longestS = AGENTS_SHARE_OF_LIFETIME * (provider.lifetimeS?.() ?? Number.POSITIVE_INFINITY);
    const job = {
      agent,
      model,
      task,
      toolbox,
      graderTools: begun.tools,
      stepLimit: limits.turns,
      timeoutMs: Math.min(task.agent_timeout_s ?? agentTimeoutS, longestS) * 1000,
      gateway,
      sessionId,
      cancel,
      onReply: (id: string) => void this.replyIds.add(id),
    };
    const { process, outcome, tunnelFault, toolFault } = await runAgent(this.workplace.sandbox, job);
    this.logs.agent = logOf(process);
    this.agentResult = parseAgentResult(process.stdout);
    // Asked at once, since a kill soon counts as one that the sandbox has survived.
    const ranOutOfMemory = process.exitCode === KILLED && (await this.workplace.exhausted("loss")) === "memory";

    const usage = await this.checkSession(sessionId, lastWords(process), tunnelFault);
    if (toolFault) throw new InfrastructureError("tool_failed", toolFault);
    const spent = usage.turns >= limits.turns || usage.completion_tokens >= (limits.tokens ?? Number.POSITIVE_INFINITY);
    return { outcome: outcome === "agent_failed" && spent ? "budget_exhausted" : outcome, ranOutOfMemory };
  }

  /** Throws unless the policy had a fair try: it was called, and no call was lost on our side. */
  private async checkSession(
    sessionId: string,
    agentSaid: string,
    tunnelFault?: string,
  ): Promise<SessionStatus["usage"]> {
    await this.job.gateway.confirmDelivered(sessionId, this.replyIds);
    const { faults, usage, calls, warnings } = await this.job.gateway.status(sessionId);
    this.warnings = warnings;
    this.calls = calls;
    const fault = faults.find(({ recovered }) => !recovered);
    if (fault) throw new InfrastructureError(fault.code, fault.message);
    if (tunnelFault) throw new InfrastructureError("gateway_failed", tunnelFault);
    if (usage.turns === (calls.auxiliary ?? 0))
      throw new InfrastructureError("setup_failed", `the agent got no reply from the model: ${agentSaid}`);
    return usage;
  }

  private async grade(sessionId: string, { state }: GraderState, outcome: ScoredOutcome): Promise<Graded> {
    const { task, gateway } = this.job;
    const changes = await collectChanges(this.workplace);
    this.work = {
      taskDigest: startingPointDigest(task),
      graderDigest: graderDigest(task),
      outcome,
      changes: Array.isArray(changes) ? changes : null,
    };
    const work = { task, outcome, changes, state, conversation: () => gateway.conversation(sessionId) };
    return gradeWork(this.workplace, work, this.settings);
  }

  private async blame(error: unknown): Promise<Verdict> {
    if (this.settings.cancel.aborted) return { outcome: "cancelled", reward: null, detail: "the run was interrupted" };
    const outcome = error instanceof InfrastructureError ? error.outcome : STAGE_FAILURE[this.stage];
    const failure = outcome === "sandbox_lost" ? "loss" : outcome === "grader_failed" && "stage";
    const limit = failure && (await this.workplace.exhausted(failure));
    if (!limit || !this.session) return { outcome, reward: null, detail: messageOf(error) };

    // The agent broke its sandbox by using it up. If that gave null, a policy could erase its own failures.
    const detail = `the agent exhausted its ${limit}`;
    return this.checkSession(this.session.session_id, detail).then(
      () => ({ outcome: "agent_failed", reward: 0, detail }),
      (fault: unknown) => this.blame(fault),
    );
  }

  private async report(verdict: Verdict): Promise<AttemptResult> {
    const { warnings, calls, agentResult, work, stageMs } = this;
    const { setupLog } = this.workplace;
    const logs = { ...(setupLog !== undefined && { setup: setupLog }), ...this.logs };
    const result = (final: Verdict, session: SessionResult | null): AttemptResult => ({
      ...final,
      rewardInfo: { ...final },
      session,
      warnings,
      calls,
      agentResult,
      work,
      logs,
      stageMs,
    });
    if (!this.session) return result(verdict, null);
    try {
      await this.job.gateway.postReward(this.session, { ...verdict });
      return result(verdict, await this.job.gateway.finalize(this.session.session_id));
    } catch (error) {
      return result(
        verdict.reward === null ? verdict : { outcome: "gateway_failed", reward: null, detail: messageOf(error) },
        null,
      );
    }
  }
}
