// What each outcome means to a person, and where to read on. This file loads nothing of Node's, so a page can use it.
import type { Outcome } from "../../runner/task/outcome.js";
import type { Stage } from "../../runner/task/stages.js";

/** The stage is the one whose log tells more than the episode's `detail` does. */
const EXPLANATIONS: Readonly<Record<Outcome, readonly [meaning: string, stage?: Stage]>> = {
  completed: ["The agent finished, and its work was graded.", "grading"],
  agent_failed: ["The agent exited with an error, or used up a limit of its sandbox.", "agent"],
  agent_timeout: ["The agent was stopped when its own time ran out.", "agent"],
  budget_exhausted: ["The episode ran out of turns, tokens or context before the agent finished."],
  transfer_failed: ["The agent's changes could not be moved to the sandbox for grading."],
  setup_failed: ["The sandbox, the task or the agent could not be set up, so the policy had no fair try.", "setup"],
  sandbox_lost: ["The sandbox died, and not of a limit that the agent hit."],
  engine_failed: ["The inference engine failed on a model call."],
  gateway_failed: ["The gateway could not be reached, or could not record a model call."],
  runner_lost: ["The runner died, or lost its lease, during the episode."],
  grader_failed: ["The grader could not be run.", "grading"],
  tool_failed: ["A tool that runs on the host failed."],
  diverged: ["A resumed or forked episode did not return to the state that was recorded."],
  cancelled: ["The episode was cancelled before it ended."],
};

/** A later release can have stored an outcome that this one does not know. */
const BY_OUTCOME = new Map<string | null, (typeof EXPLANATIONS)[Outcome]>(Object.entries(EXPLANATIONS));

export const meaningOf = (outcome: string | null): string | undefined => BY_OUTCOME.get(outcome)?.[0];

/** The stage whose log best explains the outcome. An agent that got no reply fails its setup, and says why itself. */
export function logOfCause(outcome: string | null, logs: Readonly<Partial<Record<Stage, unknown>>>): Stage | undefined {
  return outcome === "setup_failed" && logs.agent != null ? "agent" : BY_OUTCOME.get(outcome)?.[1];
}
