import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { cli, prepareRun } from "../../support/cli.js";
import { task } from "../../support/runner.js";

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
