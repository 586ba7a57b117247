import type { Sandbox } from "../sandbox/sandbox.js";
import type { Task } from "../tasks/task.js";

export interface Grade {
  readonly reward: number;
  /** Why, in a few words. */
  readonly verdict: string;
  readonly log: string;
}

/** Runs after the agent has been stopped. Anything that the agent can bring about is a grade: throwing means null. */
export type Grader = (task: Task, sandbox: Sandbox, cancel: AbortSignal) => Promise<Grade>;
