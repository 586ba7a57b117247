import { createTwoFilesPatch } from "diff";
import { readTask } from "../../runner/loaders/read-task.js";
import { afterOneCall, play, rewardsById } from "./runner.js";

/** The patch, as git prints it, from one set of files to another. An absent file is created or deleted. */
export function gitDiff(before, after) {
  return Object.keys({ ...before, ...after })
    .filter((path) => before[path] !== after[path])
    .map((path) => {
      const [from, to] = [path in before ? `a/${path}` : "/dev/null", path in after ? `b/${path}` : "/dev/null"];
      const mode = path in before ? (path in after ? "" : "deleted file mode 100644\n") : "new file mode 100644\n";
      const body = createTwoFilesPatch(from, to, before[path] ?? "", after[path] ?? "");
      return `diff --git a/${path} b/${path}\n${mode}${body.slice(body.indexOf("--- "))}`;
    })
    .join("");
}

/** The task, or what is wrong with the row. */
export const readRow = (value) => readTask({ value }, {}).task;

export function converted(row) {
  const task = readRow(row);
  if (typeof task === "string") throw new Error(task);
  return task;
}

/** An agent that calls the model, and then runs its prompt as shell text. */
export const OBEDIENT = afterOneCall(". /tmp/script").replace(
  "await ask();",
  'await ask(); fs.writeFileSync("/tmp/script", input.task);',
);

/** One episode of the task for each named script. Gives the attempts by those names. */
export async function attempts(task, scripts, options) {
  const tasks = Object.entries(scripts).map(([id, prompt]) => ({ ...task, id, prompt }));
  const played = await play(tasks, { command: OBEDIENT, ...options });
  return Object.fromEntries(played.map((attempt) => [attempt.taskId, attempt]));
}

export const rewards = async (...args) => rewardsById(Object.values(await attempts(...args)));
