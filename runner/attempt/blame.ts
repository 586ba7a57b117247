// Tells what the policy did, which is scored, from what befell it, which is not. Only evidence from outside its reach counts.
import { messageOf } from "../../common/errors.js";
import { KILLED, type Limit } from "../sandbox/provider.js";
import { lastWords } from "../sandbox/sandbox.js";
import {
  InfrastructureError,
  type NullOutcome,
  requireFairTry,
  type Score,
  type Scored,
  type ScoredOutcome,
} from "../task/outcome.js";
import { imagesOf } from "../task/prompt.js";
import type { Stage } from "../task/stages.js";
import type { AgentRun, LiveAttempt } from "./run-agent.js";

/** An error with no outcome of its own gets that of its stage. */
const STAGE_FAILURE: Record<Stage, NullOutcome> = {
  setup: "setup_failed",
  agent: "sandbox_lost",
  grading: "grader_failed",
};

const usedUp = (limit: Limit): Scored => ({
  outcome: "agent_failed",
  reward: 0,
  detail: `the agent exhausted its ${limit}`,
});

/** Gives the agent's outcome, and the score if there is nothing to grade. Throws if it had no fair try. */
export async function judgeAgent(
  { job, sandbox, session }: LiveAttempt,
  { process, outcome: ended, tunnelFault, toolFault, refusal }: AgentRun,
): Promise<{ outcome: ScoredOutcome; score?: Scored }> {
  if (refusal) throw new InfrastructureError("setup_failed", refusal);
  const ranOutOfMemory = process.exitCode === KILLED && (await sandbox.ranOutOfMemory());
  const status = await session.status();
  requireFairTry(status, lastWords(process), tunnelFault);
  if (toolFault) throw new InfrastructureError("tool_failed", toolFault);

  const { turns, completion_tokens: tokens } = status.usage;
  const isSpent = turns >= job.limits.turns || tokens >= (job.limits.tokens ?? Number.POSITIVE_INFINITY);
  const outcome = ended === "agent_failed" && isSpent ? "budget_exhausted" : ended;
  if (outcome === "agent_failed" && ranOutOfMemory) return { outcome, score: usedUp("memory") };

  const [shown, given] = [status.images ?? 0, new Set(imagesOf(job.task)).size];
  if (shown >= given) return { outcome };
  const detail = `the agent showed the model ${shown} of the task's ${given} images`;
  if (outcome === "completed") throw new InfrastructureError("setup_failed", detail);
  // The policy can end a program before it gets to them.
  return { outcome, score: { outcome, reward: 0, detail } };
}

/** The score of an attempt that threw in this stage. */
export async function blameFailure(attempt: LiveAttempt, stage: Stage, error: unknown): Promise<Score> {
  const { sandbox, session } = attempt;
  if (sandbox.cancel.aborted) return { outcome: "cancelled", reward: null, detail: "the run was interrupted" };
  const outcome = error instanceof InfrastructureError ? error.outcome : STAGE_FAILURE[stage];
  const limit = await sandbox.limitBehind(outcome);
  if (!limit) return { outcome, reward: null, detail: messageOf(error) };

  // The agent broke its sandbox by using it up. If that gave null, a policy could erase its own failures.
  const score = usedUp(limit);
  try {
    requireFairTry(await session.status(), score.detail);
    session.requireWholeReplay();
    return score;
  } catch (fault) {
    return blameFailure(attempt, stage, fault);
  }
}
