import { execFileSync } from "node:child_process";
import { closeSync, openSync, readdirSync, readFileSync, statSync, writeSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gradeTask } from "../../../runner/graders/index.js";
import { loadTasks } from "../../../runner/loaders/load.js";
import { cli } from "../../support/cli.js";
import { gradedBy, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

const path = process.env.GSM8K;
const rows = readFileSync(path, "utf8").trim().split("\n").map(JSON.parse);
const [workingOf, numberOf] = [0, 1].map((at) => (row) => row.answer.split("#### ")[at]);
const integerOf = (row) => Number(numberOf(row).replaceAll(",", ""));

test.each([
  ["its solution's output", 1, (_, { solution }) => execFileSync("bash", ["-c", solution], { encoding: "utf8" })],
  ["its own answer", 1, (row) => row.answer],
  ["its number in a sentence", 1, (row) => `The answer is $${integerOf(row).toLocaleString("en")}.`],
  ["its number in a box", 1, (row) => `${workingOf(row)}\\boxed{${integerOf(row)}}`],
  ["its number after a slip", 1, (row) => `\\boxed{${integerOf(row) + 1}}? No.\n**Final answer: ${numberOf(row)}**`],
  ["its number with the other sign", 0, (row) => `${workingOf(row)}\\boxed{-\\,(${numberOf(row)})}`],
  ["its number in a formula", 0, (row) => `${workingOf(row)}\\boxed{n + ${numberOf(row)}}`],
  ["its number as a second guess", 0, (row) => `The answer is n = ${integerOf(row) + 1} or n = ${numberOf(row)}.`],
  ["one more", 0, (row) => `${workingOf(row)}#### ${integerOf(row) + 1}`],
  ["one less", 0, (row) => `${workingOf(row)}#### ${integerOf(row) - 1}`],
])("every row grades %s as %i", async (_, reward, replyTo) => {
  const tasks = await loadTasks(path);
  expect(tasks.map(({ prompt }) => prompt)).toEqual(rows.map(({ question }) => question));
  const grades = tasks.map((each, at) => {
    const messages = [{ role: "assistant", content: replyTo(rows[at], each) }];
    return gradeTask({ task: each, conversation: async () => ({ tools: [], messages }) });
  });
  expect((await Promise.all(grades)).map((grade) => grade.reward)).toEqual(Array(1319).fill(reward));
});

const verlRow = (row, index) => ({
  data_source: "openai/gsm8k",
  prompt: [{ role: "user", content: row.question }],
  reward_model: { style: "rule", ground_truth: String(integerOf(row)) },
  extra_info: { index, ...row },
});
const ownRows = [
  task({ id: 1, files: { "a.py": "print('é')\r\n" }, network: ["setup", "agent"], agent_timeout_s: 5 }),
  task({ id: 2 ** 53 - 1, files: { b: "" }, cache_setup: true, ...gradedBy("true", { timeout_s: 3 }) }),
  task({ id: 3, grader: { kind: "answer", match: "exact", expected: ["it's", 'a "b"'] } }),
];

test.each([
  ["the rows", rows],
  ["the rows in verl's layout", rows.map(verlRow)],
  ["fractions", [0.1, 0.3, 18, 1234.56].map((answer, at) => ({ question: `Number ${at}?`, answer }))],
  ["nested tasks", ownRows],
])("%s give the same tasks however Python's tools save them", async (_, content) => {
  const [source, folder] = [join(scratch({ rows: jsonl(content) }), "rows"), scratch()];
  execFileSync(".venv/gsm8k/bin/python", ["tests/external/gsm8k/save.py", source, folder]);
  const clean = await loadTasks(source);
  expect(readdirSync(folder).length).toBeGreaterThan(15);
  for (const name of readdirSync(folder))
    expect.soft(await loadTasks(join(folder, name)).catch(String), name).toEqual(clean);
});

test.each([
  ["big.jsonl", "", (row) => `${JSON.stringify(row)}\n`, ""],
  ["big.json", "[", (row, at) => (at ? "," : "") + JSON.stringify(row), "]"],
])("%s loads, though it is longer than a string can be", async (name, opening, textOf, closing) => {
  const big = join(scratch(), name);
  const file = openSync(big, "w");
  const notes = "n".repeat(420_000);
  writeSync(file, opening);
  for (const [at, row] of rows.entries()) writeSync(file, textOf({ ...row, notes }, at));
  writeSync(file, closing);
  closeSync(file);
  expect(statSync(big).size).toBeGreaterThan(2 ** 29);
  expect(await loadTasks(big)).toEqual(await loadTasks(path));
});

test("tasks that do not fit in memory are refused", async () => {
  const prompt = "p".repeat(100_000);
  const folder = scratch({ rows: jsonl(Array.from({ length: 3000 }, (_, id) => task({ id, prompt }))) });
  const env = { NODE_OPTIONS: "--max-old-space-size=256" };
  const { code, stderr } = await cli(["run", "--tasks", join(folder, "rows"), "--store", scratch()], { env });
  expect([code, stderr]).toEqual([2, expect.stringContaining("nearly fill Node's")]);
});
