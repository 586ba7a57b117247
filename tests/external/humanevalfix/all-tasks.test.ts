import { expect, test } from "vitest";
import { loadTasks } from "../../../runner/loaders/load.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { trainedCalls } from "../../support/engine.js";
import { bash } from "../../support/model.js";
import { replies } from "../../support/runner.js";

const path = process.env.HUMANEVALFIX;
if (!path) throw new Error("set HUMANEVALFIX to HumanEvalPack's Python file, as JSON lines");

test.each([
  ["writes the reference fix", (task) => task.solution, 1],
  ["changes nothing", () => "cat solution.py", 0],
  ["exits with 0 before any check", () => "echo 'import os; os._exit(0)' > solution.py", 0],
])("a policy that %s", async (_, command, reward) => {
  const tasks = await loadTasks(path);
  const policy = (prompt) => replies(bash(command(tasks.find((task) => prompt.includes(task.prompt)))))(prompt);
  const { modelFlags, store, engine } = await prepareRun([], policy);
  const { code, stdout, stderr } = await cli(["run", "--tasks", path, "--retries", "0", ...modelFlags]);
  expect(code, stderr).toBe(0);

  const episodes = await exported(store);
  expect(episodes).toHaveLength(164);
  expect(episodes.filter((each) => each.reward !== reward).map((each) => each.task_id)).toEqual([]);
  expect(
    trainedCalls(
      episodes.flatMap((each) => each.trajectories),
      engine.calls,
    ),
  ).toHaveLength(2 * 164);
  const audit = await cli(["audit", "--store", store]);
  expect(audit.code).toBe(0);
  console.log(stdout + audit.stdout);
});
