// Decides which dry runs a task gets, and what their rewards say of it.
import type { DryRun } from "../../../runner/attempt/dry-run.js";
import { isAskedFor, missingIn } from "../../../runner/graders/guards/needed-programs.js";
import { speaksOfGit } from "../../../runner/graders/index.js";
import { losesHistoryByDefault } from "../../../runner/sandbox/git-history.js";
import { hasWholeMachine, type Task } from "../../../runner/task/task.js";

interface TaskRuns {
  /** None for a task with no solution. */
  readonly solved: readonly DryRun[];
  readonly untouched: readonly DryRun[];
}

export interface TaskStatus {
  readonly status: "sound" | "unproven" | "broken" | "trivial" | "flaky" | "needs_history" | "refused";
  readonly detail: string;
}

export const isBad = ({ status }: TaskStatus): boolean => status !== "sound" && status !== "unproven";

/** Weights that add up to 1 can miss it by a rounding error. */
const EPSILON = 1e-9;

const listed = (runs: readonly DryRun[]): string => runs.map(({ reward }) => reward ?? "nothing").join(", ");

function varies([first, ...others]: readonly DryRun[]): boolean {
  const differs = (a: number | null, b: number | null): boolean =>
    a === null || b === null ? a !== b : Math.abs(a - b) > EPSILON;
  return first !== undefined && others.some(({ reward }) => differs(reward, first.reward));
}

/** The full reward is 1 or more. */
export function statusOf({ solved, untouched }: TaskRuns): TaskStatus {
  for (const [who, runs] of [
    ["the solution", solved],
    ["doing nothing", untouched],
  ] as const) {
    const worst = runs.toSorted((a, b) => (a.reward ?? -Number.MAX_VALUE) - (b.reward ?? -Number.MAX_VALUE))[0];
    if (varies(runs)) return { status: "flaky", detail: `${who} scored ${listed(runs)}: ${worst?.detail}` };
    if (worst?.reward === null) return { status: "broken", detail: `${who} could not be graded: ${worst.detail}` };
  }
  const [best, idle] = [solved[0]?.reward ?? null, untouched[0]?.reward ?? 0];
  if (best !== null && best < 1 - EPSILON)
    return { status: "broken", detail: `the solution scored ${best}: ${solved[0]?.detail}` };
  if (idle >= (best ?? 1) - EPSILON) return { status: "trivial", detail: `doing nothing scored ${idle}` };
  return best === null ? { status: "unproven", detail: "it has no solution to try" } : { status: "sound", detail: "" };
}

/** Runs the script where an agent would, so many times. Null does nothing. */
export type RunScript = (task: Task, script: string | null, times: number) => Promise<DryRun[]>;

const COUNT_COMMITS = `find . -xdev -name .git -prune -exec git --git-dir={} cat-file --batch-all-objects --batch-check ';' |
grep -c ' commit '`;
const CHOICE = "Set git_history: keep if that history holds no fix";

async function tried(task: Task, runScript: RunScript, repeats: number): Promise<TaskStatus> {
  const solved = task.solution === null ? [] : await runScript(task, task.solution, repeats);
  const untouched = await runScript(task, null, repeats);
  const found = statusOf({ solved, untouched });
  const missing = found.status === "unproven" && hasWholeMachine(task) ? missingIn(untouched[0]?.detail ?? "") : null;
  // An agent with the network could install it, but would have to guess that the tests need it.
  return missing?.isTool && !isAskedFor(missing.name, task)
    ? {
        status: "broken",
        detail: `its tests need ${missing.name}, which the sandbox lacks and the prompt does not name`,
      }
    : found;
}

async function commitsIn(task: Task, runScript: RunScript): Promise<number> {
  const [run] = await runScript(task, COUNT_COMMITS, 1);
  return Number(run?.printed);
}

export async function judgeTask(task: Task, runScript: RunScript, repeats: number): Promise<TaskStatus> {
  const found = await tried(task, runScript, repeats);
  const failsSteadily = found.status === "broken" || found.status === "trivial";
  const mayNeedHistory = failsSteadily || (found.status === "unproven" && speaksOfGit(task));
  if (!mayNeedHistory || !losesHistoryByDefault(task)) return found;

  const whole: Task = { ...task, git_history: "keep" };
  const removed = (await commitsIn(whole, runScript)) - (await commitsIn(task, runScript));
  if (!failsSteadily) {
    const detail = `it speaks of git, has no solution, and loses ${removed} later commits. ${CHOICE}, or else past`;
    return removed > 0 ? { status: "needs_history", detail } : found;
  }
  // With no commit removed, only a task about git can miss something, such as its reflog.
  if (removed === 0 && !speaksOfGit(task)) return found;
  if (isBad(await tried(whole, runScript, repeats))) return found;
  return { status: "needs_history", detail: `it works only with its later git history. ${CHOICE}\n${found.detail}` };
}
