// Reads the tasks, and the rules that make a task of a row.
import { InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { ValuesOf } from "../../common/setting.js";
import { loadTasks, type RowRules, readExclusions } from "../../runner/loaders/load.js";
import type { Task, TaskCheck } from "../../runner/task/task.js";
import type { TASKS } from "../settings/episodes.js";

type TaskConfig = ValuesOf<typeof TASKS>;

export async function readTasks(config: TaskConfig, check: TaskCheck): Promise<{ tasks: Task[]; rules: RowRules }> {
  if (config.prompt_column !== undefined && config.prompt_template !== undefined)
    throw new InputError("--prompt-column cannot be used with --prompt-template, which names its own columns");
  if (config.answer_tolerance && (config.answer_match ?? "numeric") !== "numeric")
    throw new InputError(`--answer-tolerance cannot be used with --answer-match ${config.answer_match}`);
  const rules = { mapping: config, excluded: await readExclusions(config.exclude) };
  if (config.tasks === undefined) return { tasks: [], rules };
  const unmatched = new Set(rules.excluded);
  let leftOut = 0;
  const tasks = await loadTasks(config.tasks, check, rules, (id) => {
    leftOut++;
    unmatched.delete(id);
  });
  const [example] = unmatched;
  const such = example === undefined ? "" : `, such as ${JSON.stringify(example)}`;
  if (config.exclude.length > 0)
    log.info(
      `--exclude left out ${leftOut} of ${leftOut + tasks.length} tasks; ${unmatched.size} of its ids matched nothing${such}.`,
    );
  return { tasks, rules };
}
