/** The policy's doing, so the episode has a reward. */
export type ScoredOutcome = "completed" | "agent_failed" | "agent_timeout" | "budget_exhausted" | "transfer_failed";

/** Not the policy's doing, so the reward is null. */
export type NullOutcome =
  | "setup_failed"
  | "sandbox_lost"
  | "engine_failed"
  | "gateway_failed"
  | "runner_lost"
  | "grader_failed"
  | "tool_failed"
  | "cancelled";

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
