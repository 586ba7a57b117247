// Scores, and the comparison of two runs. `rollcage report` is the judge of the figures.
import { expect, test } from "vitest";
import { intervalText, rewardText, signedText } from "../../../src/report/format.js";
import { cli, prepareRun } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { replies, task } from "../../support/runner.js";
import { startRunner } from "../../support/stores.js";
import { has, viewOf } from "./support.js";

const reportOn = async (store, ...flags) => (await cli(["report", "--store", store, ...flags])).stdout;
const withInterval = ({ value, interval }, shown = rewardText) => `${shown(value)} (${intervalText(interval, shown)})`;

/** The run `old` solves tasks 1 and 2, and `new` solves 2, 3 and 10. */
async function twoRuns(flags = []) {
  const levels = { 1: "easy", 2: "easy", 3: "hard", 10: "hard", 11: undefined };
  const tasks = Object.entries(levels).map(([n, level]) =>
    task({ id: `task-${n}`, prompt: `Solve #${n}.`, metadata: { level } }),
  );
  let solved = [];
  const run = await prepareRun(tasks, (prompt) =>
    replies(bash(solved.some((n) => prompt.includes(`#${n}.`)) ? "touch done" : "true"))(prompt),
  );
  for (const [name, some] of Object.entries({ old: [1, 2], new: [2, 3, 10] })) {
    solved = some;
    const { code, stderr } = await cli([...run.args, "-n", "2", "--name", name, ...flags]);
    expect(code, stderr).toBe(0);
  }
  return { store: run.store, ...(await viewOf([run.store])) };
}

test("two runs are told apart among episodes, compared, and shown by task", async () => {
  const { page, store, click, lists, sees, look } = await twoRuns();
  await click("All episodes");
  await lists("Run", [...Array(10).fill("new"), ...Array(10).fill("old")]);
  await look("all-episodes");

  await click("Runs");
  await lists("Run", ["new", "old"]);
  for (const box of await page.getByRole("checkbox").all()) await box.check();
  await look("two-runs");
  await click("Compare");
  const [{ difference }] = JSON.parse(await reportOn(store, "--before", "old", "--after", "new", "--json")).comparisons;
  expect(difference.reward.value).toBeCloseTo(0.2);
  await lists(
    "Difference",
    [difference.reward, ...difference.pass_at_k].map((gain) => withInterval(gain, signedText)),
  );
  await sees(".card:has(h2:text('Tasks won')) td:first-child", ["task-3", "task-10"]);
  await sees(".card:has(h2:text('Tasks lost')) td:first-child", ["task-1"]);
  await look("difference");
  await click("Swap sides");
  await sees(".card:has(h2:text('Tasks won')) td:first-child", ["task-1"]);

  await click("Runs");
  await click("new");
  await click("Tasks");
  await lists("Task", ["task-1", "task-2", "task-3", "task-10", "task-11"]);
  await lists("Passed", ["0 of 2", "2 of 2", "2 of 2", "2 of 2", "0 of 2"]);
  await look("tasks");
  await page.getByLabel("Group by metadata").selectOption("level");
  await lists("Value", ["easy", "hard", "none"]);
  await lists("Mean reward", [has("0.500 ("), has("1.000 ("), "0.000"]);
  await look("by-metadata");
  await click("hard");
  await lists("Task", ["task-3", "task-10"]);
  await click("task-10");
  await lists("Reward", ["1.000", "1.000"]);
});

test("an evaluation says so, and has each score with its interval, and its prompt tokens", async () => {
  const { store, click, lists, sees, shows, look } = await twoRuns(["--purpose", "eval"]);
  const { figures } = JSON.parse(await reportOn(store, "--run", "new", "--json"));
  await lists("Run", ["new evaluation", "old evaluation"]);
  await click("new");
  await sees(".title .tag", ["evaluation"]);
  await shows("Mean reward", withInterval({ value: 0.6, interval: figures.reward_interval }));
  for (const pass of figures.pass_at_k) await shows(`pass@${pass.k}`, withInterval(pass));
  await shows("Prompt tokens per episode", Math.round(figures.prompt_tokens_per_episode).toLocaleString("en"));
  await look("evaluation");
  await click("Episodes");
  await click("task-2");
  await sees(".cause dt", ["Outcome", "Grader's verdict"]);
  await sees(".title .tag", ["evaluation"]);
});

test("a small reward has the digits that report gives it, wherever it is shown", async () => {
  const { store, note } = startRunner();
  for (const [at, reward] of [0.002, 0.004].entries()) await note(`g-${at}`, { reward });
  const [, mean] = (await reportOn(store)).match(/^Mean reward +(\S+)/m);
  expect(Number(mean)).toBe(0.003);
  const { click, lists, sees, shows } = await viewOf([store]);
  await lists("Mean reward", [mean]);
  await click("name of r1");
  await shows("Mean reward", mean);
  await click("Tasks");
  await lists("Mean reward", [mean]);
  await click("Groups");
  await lists("Mean", [mean]);
  await lists("Spread", ["0.00200"]);
  await sees(".rewards > a", ["0.00200", "0.00400"]);
  await click("0.00400");
  await shows("Reward", "0.00400");
});
