// How an attempt ends, as plain data.
import type { RewardInfo, SessionOutline, SessionStatus } from "../../common/api.js";
import type { Changes } from "../../sidecar/link/protocol.js";
import type { SessionCopy } from "./session-copy.js";
import type { PerStage, Stage } from "./stages.js";

/** The policy's doing, so the episode has a reward. */
export const SCORED = ["completed", "agent_failed", "agent_timeout", "budget_exhausted", "transfer_failed"] as const;

/** Not the policy's doing, so the reward is null. */
const UNSCORED = [
  "setup_failed",
  "sandbox_lost",
  "engine_failed",
  "gateway_failed",
  "runner_lost",
  "grader_failed",
  "tool_failed",
  "diverged",
  "cancelled",
] as const;

export const OUTCOMES = [...SCORED, ...UNSCORED];
export type ScoredOutcome = (typeof SCORED)[number];
export type NullOutcome = (typeof UNSCORED)[number];
export type Outcome = ScoredOutcome | NullOutcome;

/** Ends an attempt with no reward. */
export class InfrastructureError extends Error {
  override readonly name = "InfrastructureError";

  constructor(
    readonly outcome: NullOutcome,
    message: string,
  ) {
    super(message);
  }
}

/** Throws unless the policy was called, and no call was lost on our side. */
export function requireFairTry(
  { faults, usage, calls, replay }: SessionStatus,
  agentSaid: string,
  tunnelFault?: string,
): void {
  if (replay?.divergence) throw new InfrastructureError("diverged", replay.divergence);
  const fault = faults.find(({ recovered }) => !recovered);
  if (fault) throw new InfrastructureError(fault.code, fault.message);
  if (tunnelFault) throw new InfrastructureError("gateway_failed", tunnelFault);
  if (usage.turns === (calls.auxiliary ?? 0))
    throw new InfrastructureError("setup_failed", `the agent got no reply from the model: ${agentSaid}`);
}

/** An outcome and its reward. Whole, it is the episode's `reward_info`. */
export interface Score {
  readonly outcome: Outcome;
  readonly reward: number | null;
  /** Why, in a few words. */
  readonly detail: string;
  /** The reward's named parts. */
  readonly parts?: Readonly<Record<string, number>>;
  /** Small facts from the grader. */
  readonly info?: Readonly<Record<string, unknown>>;
  /** Why no diff was kept, where one was wanted. */
  readonly no_diff?: string;
}

export interface Scored extends Score {
  readonly outcome: ScoredOutcome;
  readonly reward: number;
}

export interface Graded extends Scored {
  readonly log: string;
}

/** What it takes to grade an episode again, with its session. */
export interface AgentWork {
  /** Of what the agent was given. */
  readonly taskDigest: string;
  /** Not given back by the ledger, which keeps it for health figures. */
  readonly graderDigest?: string;
  /** The agent's own, whatever became of the grading. */
  readonly outcome: ScoredOutcome;
  readonly changes: Changes | null;
}

export interface EndedSession extends SessionOutline {
  /** Only where the runner keeps a copy of the rows. */
  readonly copy?: SessionCopy;
}

export interface AttemptResult extends Score {
  readonly rewardInfo: RewardInfo;
  readonly session: EndedSession | null;
  readonly warnings: SessionStatus["warnings"];
  readonly calls: SessionStatus["calls"];
  readonly agentResult: Record<string, unknown> | null;
  readonly work: AgentWork | null;
  readonly logs: Partial<Record<Stage, string>>;
  readonly stageMs: Partial<PerStage>;
  /** It has shown that the agent and the model do not fit, so no further attempt is to be made. */
  readonly refusal?: string;
}
