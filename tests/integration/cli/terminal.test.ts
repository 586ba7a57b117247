import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { BIN, exported, prepareRun } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { replies, task } from "../../support/runner.js";

const IN_TERMINAL = "import pty, sys; pty.spawn(sys.argv[1:])";
/** A title, a query in its one-byte form, and a change of the text's direction. Our own bar uses none of them. */
const HOSTILE = "\x1b]0;owned\x07\x9b6n\u202e";

test("on a terminal, no command passes on the escape codes of a task, an agent or a model", async () => {
  const tasks = [
    task({ id: `a${HOSTILE}`, prompt: HOSTILE }),
    task({ id: `b${HOSTILE}`, setup: `echo '${HOSTILE}'; false` }),
  ];
  const { args, folder, store, tasksPath } = await prepareRun(tasks, replies(bash("touch done"), HOSTILE));
  const given = ["--tasks", tasksPath, "--store", store];
  const onTerminal = async (command) => {
    const running = promisify(execFile)("python3", ["-c", IN_TERMINAL, process.execPath, BIN, ...command]);
    running.child.stdin.end();
    const { stdout } = await running;
    expect(stdout, command[0]).toContain("0;owned");
    for (const code of ["\x1b]", "\x07", "\x9b", "\u202e"]) expect(stdout, command[0]).not.toContain(code);
  };
  for (const command of [
    [...args, "--retries", "0", "--name", HOSTILE],
    ["check", ...given, "--repeats", "1", "--bad-tasks", join(folder, "bad.jsonl")],
    ["show", "--store", store],
    ["report", "--store", store],
    ["report", "--store", store, "--json"],
    ["export", "--store", store, "--logs"],
    ["export", "--store", store, "--format", "sft"],
    ["export", "--store", store, "--format", "atif"],
    ["regrade", ...given, "--run", "unknown"],
  ])
    await onTerminal(command);
  for (const { episode_id } of await exported(store)) await onTerminal(["show", episode_id, "--store", store]);
});
