import { open } from "node:fs/promises";
import { resolve } from "node:path";
import { blame, InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { type DryRun, dryRun } from "../../runner/attempt/dry-run.js";
import { describeRefused } from "../../runner/loaders/load.js";
import { inPool } from "../../runner/schedule/pool.js";
import { onImage } from "../../runner/task/episodes.js";
import type { Task } from "../../runner/task/task.js";
import { isBad, judgeTask, type TaskStatus } from "../app/checks/task.js";
import type { Context } from "../app/context.js";
import { buildRunner } from "../app/runner.js";
import { sandboxSettings } from "../app/scheduler.js";
import { counted } from "../observe/progress.js";
import type { Config } from "../settings/commands.js";

/** So that a passing fault of the sandboxes does not condemn a task. */
const TRIES_WITH_NO_REWARD = 2;

export interface CheckedTasks {
  readonly statuses: readonly TaskStatus["status"][];
  /** How many --bad-tasks now lists. */
  readonly bad: number;
}

export async function checkTasks(given: Config<"check">, context: Context): Promise<CheckedTasks> {
  const { cleanup, cancel } = context;
  const { tasks: source, bad_tasks: out, repeats } = given;
  if (source === undefined) throw new InputError("--only-tasks needs --tasks");
  if (resolve(out) === resolve(source)) throw new InputError("--bad-tasks would replace the tasks themselves");
  // A recipe can exclude the list that is about to be written again.
  const config = { ...given, exclude: given.exclude.filter((path) => resolve(path) !== resolve(out)) };
  const runner = await buildRunner(config, context, { takesBadRows: true });
  if (runner.refused.length > 0) log.info(`These rows are refused:\n${describeRefused(runner.refused)}`);
  const tasks = runner.tasks.slice(0, config.limit);
  // Opened now, so that a wrong path costs no work. It is emptied only once the new list is whole.
  const file = await open(out, "a").catch(blame("--bad-tasks"));
  cleanup.own(file);

  async function repeat(task: Task, script: string | null, times: number, stop: AbortSignal): Promise<DryRun[]> {
    const settings = { ...sandboxSettings(config, runner), agentTimeoutS: config.agent_timeout };
    const runs: DryRun[] = [];
    for (let tries = 1; runs.length < times; tries++) {
      const run = await dryRun(task, script, settings, stop);
      stop.throwIfAborted();
      if (run.reward === null && tries < TRIES_WITH_NO_REWARD) continue;
      runs.push(run);
      tries = 0;
    }
    return runs;
  }

  log.info(
    `Checking ${counted(tasks.length, "task")}, ${counted(repeats, "time")} each with the solution and with nothing done`,
  );
  const statuses = new Map<Task, TaskStatus>();
  await inPool(tasks, config.grading_concurrency, cancel, async (task, stop) => {
    const found = await judgeTask(onImage(task, config.image), (...asked) => repeat(...asked, stop), repeats);
    statuses.set(task, found);
    if (isBad(found)) log.info(`${task.id} is ${found.status}: ${found.detail.split("\n")[0]}`);
    log.bar?.(statuses.size, tasks.length, `${statuses.size} of ${tasks.length} tasks`);
  });
  cancel.throwIfAborted();

  const all = [
    ...runner.refused.map(({ id, place, problem }) => ({
      id,
      status: "refused" as const,
      detail: `${place}: ${problem}`,
    })),
    ...tasks.map((task) => ({ id: task.id, ...(statuses.get(task) as TaskStatus) })),
  ];
  const unproven = all.filter(({ status }) => status === "unproven");
  if (unproven.length > 0)
    log.info(
      `Note: ${counted(unproven.length, "task")}, first ${unproven[0]?.id}, cannot be proven without a solution. Add one, to see that the grader can be passed.`,
    );
  const bad = all.filter(isBad);
  if ((await file.stat()).isFile()) await file.truncate();
  await file.appendFile(bad.map((each) => `${JSON.stringify(each)}\n`).join(""));
  return { statuses: all.map(({ status }) => status), bad: bad.length };
}
