import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { COMMANDS } from "../../../src/settings/commands.js";
import { resolveConfig } from "../../../src/settings/resolve.js";
import { cli, prepareRun } from "../../support/cli.js";
import { task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const withRecipe = (yaml, flags = {}) =>
  resolveConfig(COMMANDS.run, join(scratch({ "r.yaml": yaml, "model/x": "" }), "r.yaml"), flags);

test("flags win over a recipe, whose paths are relative to it", async () => {
  const yaml =
    '\uFEFF# comment\r\ntasks: t.jsonl\r\nmodel: model\r\nagent: builtin\r\nmax-turns: "7"\r\nn: 2\r\nlimit:\r\nengine: http://a\r\nport: 1\r\n';
  expect(await withRecipe(yaml, { n: "3", agent_command: "mine" })).toMatchObject({
    tasks: expect.stringMatching(/rollcage-test-\w+\/t\.jsonl$/),
    model: expect.stringMatching(/rollcage-test-\w+\/model$/),
    agent: undefined,
    agent_command: "mine",
    max_turns: 7,
    n: 3,
    limit: undefined,
    engine: ["http://a"],
  });
  expect((await withRecipe("model: owner/name")).model).toBe("owner/name");
});

test.each([
  ["n: 1\ntemprature: 1", "r.yaml:2: temprature: unknown key"],
  ["\nn: many", "r.yaml:2: n: Invalid input: expected number"],
  ["port: -1", "r.yaml:1: port:"],
  ["top_p: 1\ntop-p: 1", "r.yaml:2: top-p: it is set twice"],
  ["n: 1\nn: 2", "r.yaml:2: Map keys must be unique"],
  ["n: 1\n  x: [", "r.yaml:"],
  ["- n", "a recipe must be"],
  ["agent: builtin\nagent_command: x", "r.yaml:1: agent cannot be used with"],
])("the recipe %j is refused with its place", (yaml, message) => expect(withRecipe(yaml)).rejects.toThrow(message));

test("the bundled recipes are valid, and their tasks exist", async () => {
  const recipes = readdirSync("configs").filter((name) => name.endsWith(".yaml"));
  const configs = await Promise.all(recipes.map((name) => resolveConfig(COMMANDS.run, join("configs", name), {})));
  expect(new Set(configs.flatMap(({ tasks }) => (tasks ? [existsSync(tasks)] : [])))).toEqual(new Set([true]));
});

test.each([
  [["--bogus"], "unknown option '--bogus'"],
  [["-n", "0"], "-n: Too small"],
  [["--temperature", ""], "--temperature:"],
  [["--agent", "nope"], "--agent:"],
  [["--engine", "localhost:8000"], "--engine: must be an http"],
  [["--gateway", "http://127.0.0.1"], "--gateway cannot be used with --model"],
  [["--tasks", "missing.jsonl"], "cannot read missing.jsonl"],
  [["--model", "./missing"], "--model: ./missing is neither a folder nor a hub name"],
  [["--family", "nope"], "--family: nope"],
  [["--engine-model", "nope"], "the engine serves only served"],
  [["--context-length", "999999"], "more than the engine's"],
  [["--concurrency", "5000000000"], "--concurrency: Too big"],
  [["--mount", "configs:/tmp"], "the sandbox needs /tmp for itself"],
  [["--mount", "configs:/opt/a", "--mount", "docs:/opt/a/b"], "overlaps another mount"],
  [
    ["--tasks", "/proc/self/cwd/configs/quickstart-tasks.jsonl", "--mount", "configs/quickstart-tasks.jsonl:/opt/t"],
    "would show the agent its graders",
  ],
  [["--mount", "/missing"], "--mount: /missing does not exist"],
])("%j exits with 2 before any episode", async (flags, message) => {
  const { args, engine } = await prepareRun([task()]);
  expect(await cli([...args, ...flags])).toMatchObject({
    code: 2,
    stdout: "",
    stderr: expect.stringContaining(message),
  });
  expect(engine.calls).toEqual([]);
});

test("a bad task line, even past --limit, stops the run before a store is made", async () => {
  const { args, store } = await prepareRun([task(), task({ id: "u", prompt: 5 })]);
  expect(await cli([...args, "--limit", "1"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("tasks.jsonl:2: prompt"),
  });
  expect(existsSync(store)).toBe(false);
  for (const command of ["export", "audit"]) expect((await cli([command, "--store", store])).code).toBe(2);
});
