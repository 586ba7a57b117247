import { offersTools } from "../graders/index.js";
import { hasWholeMachine, type Task } from "../task/task.js";
import { episodeTools, type Toolbox } from "../tools/toolbox.js";

const UNLESS = "which a replay would use again; give it `replay_safe: true` if that does no harm";

/** A replay runs the agent's tools again, so they must have no effect outside the sandbox. Null if it is safe. */
export function whyNoReplay(task: Task, toolbox: Toolbox): string | null {
  const { replay_safe: isSafe = null, network, tools, grader } = task;
  if (isSafe !== null) return isSafe ? null : "its task has `replay_safe: false`";
  // In a whole machine, the agent's processes are still there during grading.
  if (network.includes("agent") || (hasWholeMachine(task) && network.includes("grading")))
    return `its task gives the agent a network, ${UNLESS}`;
  const hasEffects = offersTools(grader) || episodeTools(tools, toolbox).host.some(({ isReadOnly }) => !isReadOnly);
  return hasEffects ? `its task has host tools that can have effects, ${UNLESS}` : null;
}
