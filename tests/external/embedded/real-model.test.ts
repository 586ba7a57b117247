import { expect, test } from "vitest";
import { cacheFolder } from "../../../common/files.js";
import { DEFAULT_MODEL } from "../../../src/settings/model.js";
import { cli, exported, startServe } from "../../support/cli.js";
import { openSession, system, user } from "../../support/gateway.js";
import { folderOf } from "../../support/real-models.js";
import { scratch } from "../../support/scratch.js";
import { expectTrueLogprobs, transformers } from "../../support/transformers.js";

const FOLDER = folderOf(DEFAULT_MODEL);
const GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct";
/** Rounding can change which experts a token gets, so a few gaps are larger than a dense model's. */
const WITH_EXPERTS = { mean: 0.03, max: 2 };
const env = { ROLLCAGE_CACHE: cacheFolder() };

async function converse(url, temperature, messages) {
  const session = await openSession(url, { sampling: { temperature, max_tokens: 32 } });
  const reply = await session.chat(messages, { tools: undefined });
  await session.chat([...messages, reply, user("Encore, s'il te plaît 🙂")], { tools: undefined });
  return (await session.finalize()).trajectories;
}

test("the bundled tasks earn both rewards, pass the audit, and have the logprobs that transformers computes", async () => {
  const store = scratch();
  const { code, stdout, stderr } = await cli(["run", "configs/quickstart.yaml", "--store", store], { env });
  console.log(stdout);
  expect(code, stderr).toBe(0);
  const episodes = await exported(store);
  expect(new Set(episodes.map(({ reward }) => reward))).toEqual(new Set([0, 1]));
  expect((await cli(["audit", "--store", store])).code).toBe(0);
  const rows = episodes.flatMap((each) => each.trajectories);
  expectTrueLogprobs(DEFAULT_MODEL, FOLDER, rows);
});

test("Granite solves bundled tasks by its own tool calls, each in one row", async () => {
  const store = scratch();
  const args = ["run", "configs/quickstart.yaml", "--model", GRANITE, "--tool", "bash", "--store", store];
  const { code, stdout, stderr } = await cli(args, { env });
  console.log(stdout);
  expect(code, stderr).toBe(0);
  expect((await cli(["audit", "--store", store])).code).toBe(0);
  const episodes = await exported(store);
  expect(episodes.map(({ trajectories }) => trajectories.length)).toEqual(Array(40).fill(1));

  const sft = await cli(["export", "--store", store, "--format", "sft", "--min-reward", "1"]);
  const solved = sft.stdout.split("\n").filter(Boolean);
  expect(solved.length).toBeGreaterThan(0);
  for (const { messages } of solved.map((line) => JSON.parse(line)))
    expect(messages.flatMap(({ tool_calls = [] }) => tool_calls.map((call) => call.function.name))).toContain("bash");
  const rows = episodes.flatMap((each) => each.trajectories);
  expectTrueLogprobs(GRANITE, folderOf(GRANITE), rows, WITH_EXPERTS);
});

test("mini-swe-agent runs the bundled tasks", async () => {
  const store = scratch();
  const { code, stdout, stderr } = await cli(["run", "configs/mini-swe-agent.yaml", "--store", store], {
    env: { ...process.env, ...env },
  });
  console.log(stdout);
  expect(code, stderr).toBe(0);
  expect((await exported(store)).map(({ trajectories }) => trajectories.at(-1).kind)).toEqual(Array(10).fill("main"));
  expect((await cli(["audit", "--store", store])).code).toBe(0);
});

test("a first prompt has the ids that transformers gives, and a greedy reply has raw logprobs", async () => {
  const { url } = await startServe(["--store", scratch(), "--context-length", "1024"], { env });
  for (const messages of [[user("Écris « 日本語 » 🙂\n\n  in 2024?")], [system("Be brief."), user("Count to 3.")]]) {
    const rows = await converse(url, 0, messages);
    expect(rows).toMatchObject([
      { prompt_ids: transformers("prompt", { folder: FOLDER, messages }), logprobs_mode: "raw_logprobs" },
    ]);
    expectTrueLogprobs("greedy", FOLDER, rows);
  }
});

test.each([
  ["llama", "float32"],
  ["qwen2", "float16"],
  ["qwen3", "bfloat16"],
  ["granite", "float32"],
  ["granitemoe", "float32"],
])("a random %s model in %s is converted faithfully, and calls made at once keep apart", async (kind, dtype) => {
  const folder = scratch();
  transformers("random_model", { folder, kind, dtype, tokenizer: FOLDER });
  const { url } = await startServe(["--model", folder, "--store", scratch(), "--context-length", "512"], {
    env: { ROLLCAGE_CACHE: scratch() },
  });
  const rows = await Promise.all(Array.from({ length: 12 }, (_, at) => converse(url, 1, [user(`Hello ${at}`)])));
  expectTrueLogprobs(`${kind} in ${dtype}`, folder, rows.flat(), kind === "granitemoe" ? WITH_EXPERTS : undefined);
});
