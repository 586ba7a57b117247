import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { textOf } from "../../support/model.js";
import { calculator, researcher } from "../../support/recipes.js";
import { task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const CORPUS = "configs/research-corpus.jsonl";
// The tests' tokenizer spends a token on each character.
const ROOM = ["--max-tokens", "500", "--context-length", "20000", "-n", "1"];

test("the arithmetic recipe takes 23 × 17 − 19 to 372 with Python", async () => {
  const { modelFlags, store, engine } = await prepareRun([], calculator);
  const { code, stderr } = await cli(["run", "configs/arithmetic.yaml", ...modelFlags, ...ROOM]);
  expect(code, stderr).toBe(0);
  expect((await exported(store)).map(({ reward }) => reward)).toEqual(Array(8).fill(1));
  expect(engine.calls.map(({ prompt }) => textOf(prompt))).toContainEqual(
    expect.stringMatching(/23 × 17 − 19.*<result>372\n/s),
  );
});

test("the research recipe's answers come from its corpus, and another corpus starts another run", async () => {
  const { modelFlags, store } = await prepareRun([], researcher);
  const args = ["run", "configs/research.yaml", ...modelFlags, ...ROOM];
  const { code, stderr } = await cli(args);
  expect(code, stderr).toBe(0);
  expect((await exported(store)).map(({ reward, trajectories }) => [reward, trajectories.length])).toEqual(
    Array(6).fill([1, 1]),
  );

  const folder = scratch({ "c.jsonl": readFileSync(CORPUS, "utf8").replace("1874", "1875") });
  await cli([...args, "--search", join(folder, "c.jsonl"), "--limit", "1"]);
  expect((await exported(store)).filter(({ reward }) => reward === 0)).toMatchObject([{ task_id: "first-lit" }]);
});

test.each([
  [/tasks.jsonl:1: tools: this run has no tool "search"; set --search/, { tools: ["search"] }, []],
  [/--tool: this run has no tool "pyhton"; it has bash, editor, python, finish/, {}, ["--tool", "pyhton"]],
  [/:1: tools: .* mini-swe-agent cannot get/, {}, ["--agent", "mini-swe-agent", "--fetch-allow", "a.test"]],
  [/would show the agent/, {}, ["--search", CORPUS, "--mount", `${CORPUS}:/opt/corpus`]],
])("a run is refused with %s", async (cause, fields, flags) => {
  const { args } = await prepareRun([task(fields)]);
  expect(await cli([...args, ...flags])).toMatchObject({ code: 2, stderr: expect.stringMatching(cause) });
});
