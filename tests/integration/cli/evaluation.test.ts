import { writeFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { run } from "../../../dist/src/index.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { jsonl } from "../../support/scratch.js";

const tasksWith = (grader, level) => [
  task({ id: "task-10", metadata: { level, of: { repo: "a" } } }),
  task({ id: "task-2", ...gradedBy(grader), metadata: { level: "hard" } }),
];

async function printed(args) {
  const { code, stdout, stderr } = await cli(args);
  expect(code, stderr).toBe(0);
  return stdout;
}

test("an evaluation is a run of its own, which is reported, compared and kept out of training data", async () => {
  const { args, store, tasksPath, model, engine } = await prepareRun(
    tasksWith("false", 1),
    replies(bash("touch done")),
  );
  const report = (...flags) => printed(["report", "--store", store, ...flags]);
  const summary = await printed([...args, "--purpose", "eval", "--eval-temperature", "0.25"]);
  const episodes = await exported(store, "--purpose", "eval");
  expect(summary).toContain(`rollcage show ${episodes[1].episode_id} --store ${store}`);
  expect(episodes).toMatchObject([
    { purpose: "eval", metadata: { level: 1, of: { repo: "a" } }, trajectories: [{ sampling: { temperature: 0.25 } }] },
    { purpose: "eval", metadata: { level: "hard" } },
  ]);
  expect(await exported(store)).toEqual([]);
  const sessions = new Database(join(store, "sessions.db"), { readonly: true });
  expect(sessions.prepare("SELECT settings ->> '$.metadata.purpose' FROM sessions").pluck().all()).toEqual([
    "eval",
    "eval",
  ]);
  sessions.close();

  // Metadata that is edited later reaches the store, and nothing is run again for it.
  writeFileSync(tasksPath, jsonl(tasksWith("false", "easy")));
  const calls = engine.calls.length;
  const resumed = await run({
    tasks: tasksPath,
    store,
    model,
    engine: engine.url,
    purpose: "eval",
    eval_temperature: 0.25,
  });
  expect(engine.calls).toHaveLength(calls);
  const {
    figures,
    by_metadata: levels,
    tasks,
  } = JSON.parse(await report("--json", "--group-by", "level", "--by-task"));
  expect(figures).toMatchObject({ ...resumed.scores, episodes: 2, mean_reward: 0.5 });
  const prompts = engine.calls.reduce((sum, call) => sum + call.prompt.length, 0);
  expect(figures.prompt_tokens_per_episode).toBe(prompts / 2);
  expect(levels.values.map(({ value, figures }) => `${value} ${figures.mean_reward}`)).toEqual(["easy 1", "hard 0"]);
  expect(tasks.map(({ task_id }) => task_id)).toEqual(["task-2", "task-10"]);
  expect(await cli(["report", "--store", store, "--group-by", "levle"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("Its keys are level, of.repo."),
  });
  expect(await cli([...args, "--fork", `${episodes[0].episode_id}:1`])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("it is for evaluation"),
  });

  writeFileSync(tasksPath, jsonl(tasksWith("true", "easy")));
  await printed([...args, "--temperature", "0.25"]);
  const trained = await exported(store);
  expect(trained.map(({ purpose, reward }) => `${purpose} ${reward}`)).toEqual(["train 1", "train 1"]);
  const sides = ["--before", resumed.run_id, "--after", trained[0].run_id];
  const compared = await report(...sides, "--group-by", "level", "--by-task");
  expect(compared).toMatch(/Mean reward +2 +0.500 +1.000 +\+0.500 +-1.000 to \+1.000\n/);
  expect(compared).toMatch(/Tasks: 1 won, 0 lost, 1 tied.\n\nWon +Before +After\ntask-2 +0.000 +1.000\n/);
  expect(compared).toMatch(/\nhard +1 +0.000 +1.000 +\+1.000.*\ntask-2 +0 of 1 +1 of 1/s);
});
