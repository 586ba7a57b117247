import { join } from "node:path";
import { expect, test } from "vitest";
import { cli } from "../../support/cli.js";
import { canonical, END, spelled, TEMPLATE, writeModel } from "../../support/model.js";
import { task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";
import { startServer } from "../../support/servers.js";

async function setUp(settings = {}, { tokenize, template } = {}) {
  const server = await startServer("vllm", { policy: () => "hello, good people", ...settings });
  if (tokenize) server.routes["/tokenize"] = async (body) => ({ tokens: await tokenize(body.prompt) });
  const flags = ["--model", writeModel({ template }), "--engine", server.url, "--store", scratch()];
  const run = (...more) => cli(["run", "--tasks", join(scratch({ t: jsonl([task()]) }), "t"), ...flags, ...more]);
  return { server, flags, run, check: (...more) => cli(["check", ...flags, ...more]) };
}

const eachChoice = (change) => (events) => events.flatMap(({ choices }) => choices ?? []).forEach(change);
const shifted = async (text) => (await canonical(text)).map((id) => id + 1);

test("a sound set-up passes every check", async () => {
  const { code, stdout } = await (await setUp()).check("--logprobs-mode", "raw_logprobs");
  expect([code, stdout.match(/^.*?(ok|note|warning|failed):/gm).map((line) => line.replace(/ +/g, " "))]).toEqual([
    0,
    [
      "Engine ok:",
      "Tokenizer ok:",
      "Context length ok:",
      "Stop tokens ok:",
      "Logprobs ok:",
      "Tool calls ok:",
      "Rows ok:",
      "Old reasoning note:",
    ],
  ]);
  expect(stdout).toContain("drops it at each message from the user");
});

test.each([
  ["an engine that is down", [{ dead: true }], [], /Engine +failed/],
  ["another vocabulary", [{}, { tokenize: shifted }], [], /Tokenizer +failed: at .*does it serve that model/],
  ["special tokens that the engine lacks", [{}, { tokenize: spelled }], [], /Tokenizer +failed/],
  [
    "too long a context",
    [{ context: 1000 }],
    ["--context-length", "2000"],
    /Context length +failed: .*more than the engine's 1000/,
  ],
  [
    "no logprobs",
    [{ tamper: eachChoice((choice) => Object.assign(choice, { logprobs: null })) }],
    [],
    /Logprobs +failed: .*ids with 0 logprobs/,
  ],
  [
    "a stop token that is not returned",
    [
      {
        tamper: eachChoice((choice) =>
          Object.assign(choice, { token_ids: choice.token_ids.map((id) => (id === END ? 32 : id)) }),
        ),
      },
    ],
    [],
    /Stop tokens +failed: the engine stopped without/,
  ],
  ["the wrong family", [], ["--family", "glm"], /Tool calls +failed: the family glm cannot read/],
  [
    "fault 29: raw logprobs that are said to be processed",
    [],
    ["--logprobs-mode", "processed_logprobs"],
    /Logprobs +failed: .*before top-k, but rows would say processed/,
  ],
])("check exits with 1 and names %s", async (_name, options, flags, named) => {
  expect(await (await setUp(...options)).check(...flags)).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(named),
  });
});

test("an engine that only splits text in another way passes, since it is sent ids", async () => {
  const finer = async (text) => (await Promise.all(text.split(/(?<=use)(?=r)/).map(canonical))).flat();
  expect(await (await setUp({}, { tokenize: finer })).check()).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/Tokenizer +note: the vocabulary is the same/),
  });
});

test("each replica is checked", async () => {
  const [good, bad] = [await setUp(), await setUp({}, { tokenize: shifted })];
  const { code, stdout } = await good.check("--engine", bad.server.url);
  expect([code, stdout.match(/failed: \S+/g)]).toEqual([1, [`failed: ${bad.server.url}:`]]);
});

test("replicas of different models fail", async () => {
  const [one, other] = [await setUp(), await setUp({ model: "another" })];
  expect(await one.check("--engine", other.server.url)).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("serve different models"),
  });
});

test("run stops before any episode when the tokenizers differ", async () => {
  const { run, server } = await setUp({}, { tokenize: shifted });
  expect(await run()).toMatchObject({ code: 2, stderr: expect.stringContaining("Tokenizer: at") });
  expect(server.calls).toEqual([]);
});

test("fault 29: run warns of raw logprobs at another temperature, of truncation, and of a template that rewrites", async () => {
  const { run } = await setUp({}, { template: `{{ messages | length }}${TEMPLATE}` });
  const { code, stderr } = await run("--logprobs-mode", "raw_logprobs", "--temperature", "0.6", "--top-p", "0.9");
  expect([code, stderr.match(/^Warning: \S+ \S+/gm)]).toEqual([
    0,
    ["Warning: the template", "Warning: at temperature", "Warning: top-p and"],
  ]);
});
