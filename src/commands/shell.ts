import { InputError } from "../../common/errors.js";
import { shellInTask } from "../../runner/attempt/task-shell.js";
import type { ShellOptions } from "../../runner/sandbox/shell.js";
import type { Task } from "../../runner/task/task.js";
import type { Context } from "../app/context.js";
import { ASSUMED_CONTEXT } from "../app/playback.js";
import { buildRunner } from "../app/runner.js";
import { sandboxSettings } from "../app/scheduler.js";
import { taskIn } from "../app/stored-run.js";
import type { Config } from "../settings/commands.js";

/** Gives the shell's exit status. */
export async function shell(
  config: Config<"shell">,
  streams: Pick<ShellOptions, "input" | "output">,
  context: Context,
): Promise<number> {
  if (config.tasks === undefined) throw new InputError("--tasks is needed");
  const choose = (tasks: Task[]): Task[] => tasks.filter(({ id }) => id === config.task || tasks.length === 1);
  // Another task's fault does not stand in the way of this one.
  const runner = await buildRunner(config, context, { takesBadRows: config.task !== undefined, choose });
  const { tasks, agent, toolbox } = runner;
  const task = config.task === undefined ? choose(tasks)[0] : taskIn(runner, config.task);
  if (!task)
    throw new InputError(`--task is needed, to choose one of the ${tasks.length} tasks, such as ${tasks[0]?.id}`);
  const model = {
    contextLength: config.context_length ?? ASSUMED_CONTEXT,
    maxTokens: config.max_tokens ?? null,
    supportsTools: true,
  };
  const stepLimit = Math.min(config.max_turns, task.max_turns ?? Number.POSITIVE_INFINITY);
  const settings = { ...sandboxSettings(config, runner), agent, toolbox, model, stepLimit };
  const status = await shellInTask(task, settings, { ...streams, stop: context.cancel });
  context.cancel.throwIfAborted();
  return status;
}
