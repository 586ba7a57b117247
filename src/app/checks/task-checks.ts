// Decides which trials a task gets.
import type { Trial } from "../../../runner/attempt/task-trial.js";
import { speaksOfGit } from "../../../runner/graders/index.js";
import { losesHistoryByDefault } from "../../../runner/sandbox/git-history.js";
import type { Task } from "../../../runner/task/task.js";
import { isBad, statusOf, type TaskStatus } from "./task-status.js";

/** Runs the script where an agent would, so many times. Null does nothing. */
export type Trials = (task: Task, script: string | null, times: number) => Promise<Trial[]>;

const COUNT_COMMITS = `find . -xdev -name .git -prune -exec git --git-dir={} cat-file --batch-all-objects --batch-check ';' |
grep -c ' commit '`;
const CHOICE = "Set git_history: keep if that history holds no fix";

async function tried(task: Task, trials: Trials, repeats: number): Promise<TaskStatus> {
  const solved = task.solution === null ? [] : await trials(task, task.solution, repeats);
  return statusOf({ solved, untouched: await trials(task, null, repeats) });
}

async function commitsIn(task: Task, trials: Trials): Promise<number> {
  const [trial] = await trials(task, COUNT_COMMITS, 1);
  return Number(trial?.printed);
}

export async function checkTask(task: Task, trials: Trials, repeats: number): Promise<TaskStatus> {
  const found = await tried(task, trials, repeats);
  const failsSteadily = found.status === "broken" || found.status === "trivial";
  const mayNeedHistory = failsSteadily || (found.status === "unproven" && speaksOfGit(task));
  if (!mayNeedHistory || !losesHistoryByDefault(task)) return found;

  const whole: Task = { ...task, git_history: "keep" };
  const removed = (await commitsIn(whole, trials)) - (await commitsIn(task, trials));
  if (!failsSteadily) {
    const detail = `it speaks of git, has no solution, and loses ${removed} later commits. ${CHOICE}, or else past`;
    return removed > 0 ? { status: "needs_history", detail } : found;
  }
  // With no commit removed, only a task about git can miss something, such as its reflog.
  if (removed === 0 && !speaksOfGit(task)) return found;
  if (isBad(await tried(whole, trials, repeats))) return found;
  return { status: "needs_history", detail: `it works only with its later git history. ${CHOICE}\n${found.detail}` };
}
