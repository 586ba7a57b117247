import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { AttemptSandbox } from "../../../runner/attempt/attempt-sandbox.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { cli, prepareRun } from "../../support/cli.js";
import { gradedBy, localProvider, never, play, task } from "../../support/runner.js";
import { attempts, OBEDIENT, rewards } from "../../support/swe.js";

test("a run spends no token on a task whose grader's program is missing", async () => {
  let calls = 0;
  const { args } = await prepareRun([task(gradedBy("no-such-tool --check"))], () => `Done ${calls++}.`);
  const { stdout, stderr } = await cli([...args, "--agent", "builtin", "--retries", "0"]);
  expect(stdout + stderr).toContain("the grader needs no-such-tool, which the sandbox lacks");
  expect(calls).toBe(0);
});

describe("at the start", () => {
  /** The program for whose lack the task is refused. */
  async function refusal(provider, command, { files, ...fields } = {}) {
    const each = taskSchema.parse(task({ ...gradedBy(command, { files }), ...fields }));
    const sandbox = new AttemptSandbox(each, { provider, setupTimeoutS: 60, maxDiffMb: 0 }, never);
    onTestFinished(() => sandbox.close());
    const problem = await sandbox.open().catch(({ message }) => message.replace(/^the grader needs |, which .*/g, ""));
    await sandbox.close();
    return problem ?? null;
  }

  async function expectRefusals(cases) {
    const provider = await localProvider();
    const found = [];
    for (const [command, , fields] of cases) found.push([command, await refusal(provider, command, fields)]);
    expect(found).toEqual(cases.map(([command, missing]) => [command, missing]));
  }

  test("a task is refused for a program that no agent could supply", () =>
    expectRefusals([
      ["test -f done && A=1 timeout 5 absent x", "absent"],
      ['test "$(absent -c 1)" = 5', "absent"],
      ["set -eu\ncd sub\nabsent x\necho done", "absent"],
      ["absent || exit 1; true", "absent"],
      ["python9 check.py >log 2>&1; grep ok log", "python9"],
      ["if python9 x; then echo 1; fi", "python9"],
      ["/opt/absent/bin/tool", "/opt/absent/bin/tool"],
      ["/etc/passwd", "/etc/passwd"],
      ['export PATH="$HOME/bin:$PATH"; absent', "absent"],
      ["PYTHONHOME= python3 -S -m pytest -q", "python3 -m pytest"],
      ["bash check.sh", "absent", { files: { "check.sh": "# it\nabsent\n" } }],
      ["./check", "absent", { files: { check: "#!/usr/bin/env absent\n" } }],
      ["./check", "./check", { files: { check: "true\n" } }],
    ]));

  test("it is not for one that an agent could, or that the grader can do without", () =>
    expectRefusals([
      ["./solve.sh", null],
      ["/workspace/bin/tool && /tmp/tool", null],
      ["PATH=$PWD/bin:$PATH tool", null],
      ["export PATH=$(pwd)/bin:$PATH; tool", null],
      ["/opt/tool/bin/tool", null, { writable: ["/opt/tool"] }],
      ["export PATH=~/.local/bin:$PATH; tool", null, { writable: ["/home/agent"] }],
      [". ./env.sh; tool", null],
      ["tool() { true; }; tool", null],
      ["absent || true", null],
      ["absent; true", null],
      ["! absent", null],
      ["test -f a && exit 0; absent", null],
      ["command -v python9 && python9 x; true", null],
      ["cat <<E\nabsent\nE", null],
      ["echo 'a; absent' # ; absent", null],
      ["chmod +x check && ./check", null, { files: { check: "true\n" } }],
    ]));
});

test("a program that the agent deleted, did not write, or calls missing scores 0", async () => {
  const each = task({ files: { tool: "#!/bin/sh\nsh solve.sh\n" }, ...gradedBy("PATH=$PWD:$PATH tool") });
  const scripts = {
    honest: "echo true >solve.sh",
    idle: "true",
    deleted: "rm tool",
    locked: "chmod -x tool",
    claimed: "echo 'echo sh: 1: python3: not found; exit 127' >solve.sh",
  };
  expect(await rewards(each, scripts)).toEqual({ honest: 1, idle: 0, deleted: 0, locked: 0, claimed: 0 });
});

describe("a program that a script of setup's calls", () => {
  const calling = (program) => ({ setup: `echo '${program} x' >suite`, ...gradedBy("sh suite") });

  test("gives null, and the task's later episodes end before the agent", async () => {
    const each = task({ prompt: "true", ...calling("python9") });
    const [first, second] = await play(each, { command: OBEDIENT, retries: 1 });
    for (const attempt of [first, second])
      expect(attempt).toMatchObject({ reward: null, detail: expect.stringContaining("the grader needs python9") });
    expect([first, second].map(({ logs }) => "agent" in logs)).toEqual([true, false]);
  });

  test("is the agent's to write unless it is a known tool, or the solution does not write it either", async () => {
    const idle = async (fields) => (await attempts(task(fields), { idle: "true" })).idle.reward;
    expect(await idle(calling("tool"))).toBe(0);
    expect(await idle({ ...calling("tool"), solution: "touch done" })).toBe(null);
  });
});

test("any text can be read as a grader's command", async () => {
  const { readScript } = await import("../../../runner/graders/guards/shell-commands.js");
  const piece = fc.constantFrom(..."a \n;&|<>()$\"'\\#{}`=~2", "$(", "&&", "if ", "2>&1");
  fc.assert(
    fc.property(fc.array(piece, { maxLength: 30 }), (pieces) => {
      const text = pieces.join("");
      for (const { words } of readScript(text).statements.flat())
        for (const { source } of words) expect(text).toContain(source);
    }),
    { seed: 5, numRuns: 3000 },
  );
});
