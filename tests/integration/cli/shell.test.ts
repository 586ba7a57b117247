import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, exported, prepareRun, startCli } from "../../support/cli.js";
import { requireNetwork } from "../../support/network.js";
import { afterOneCall, replies, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";
import { inTerminal } from "../../support/terminal.js";

const fileOf = (...tasks) => join(scratch({ "tasks.jsonl": jsonl(tasks) }), "tasks.jsonl");

function piped(script, ...args) {
  const { child, ended } = startCli(["shell", ...args]);
  child.stdin.end(script);
  return ended;
}

/** The addresses of the model differ, and so does the depth of the shell. */
const LOOK = `id; pwd; umask; ls -A . ~; cat made "$ROLLCAGE_PROMPT_FILE"; echo; cut -d: -f1 /proc/net/dev
touch /usr/x 2>&1; env | grep -Ev '^(SHLVL|SHELL|_)=' | sed -E 's/(127.0.0.1):[0-9]+/\\1/' | sort`;

test("piped input sees what an agent sees, and its exit status is the command's", async () => {
  const fields = { workdir: "/app", files: { given: "" }, setup: "echo by setup >made", activate: "export A=1" };
  const { args, store, tasksPath } = await prepareRun([task(fields)], replies());
  const agent = ["--agent-command", afterOneCall(LOOK)];
  await cli([...args, ...agent]);
  const [{ logs }] = await exported(store, "--logs");
  expect(logs.agent).toMatch(/\/app\n.*by setup\nMake the file done\..*\nA=1\n/s);

  const { code, stdout, stderr } = await piped(`${LOOK}\nexit 3`, "--tasks", tasksPath, ...agent);
  expect([code, stdout], stderr).toEqual([3, logs.agent]);
});

test("it has the agent's network, and not the setup's", async ({ skip }) => {
  requireNetwork(skip);
  const countRoutes = (stage) => piped("grep -c tap0 /proc/net/route", "--tasks", fileOf(task({ network: [stage] })));
  expect(await Promise.all(["agent", "setup"].map(countRoutes))).toMatchObject([{ stdout: "2\n" }, { stdout: "0\n" }]);
});

test("in a terminal, it opens the task that is named, at its first step", async () => {
  const grader = { kind: "reward_file", command: "true" };
  const steps = [
    { name: "one", setup: "touch first" },
    { name: "two", setup: "touch second" },
  ];
  const tasks = fileOf({ id: "unreadable" }, task({ writable: ["/tests", "/logs"], grader, steps }));
  const { type, sees, ended } = inTerminal(["shell", "--tasks", tasks, "--task", "t"]);
  await sees("sandbox:/workspace");
  type('echo "has $(ls)," $(stty size)\r');
  await sees("has first, 30 100");
  type("exit\r");
  expect(await ended).toMatchObject({ code: 0, stdout: expect.stringContaining("modes kept: True") });
});

test("after a setup that fails, the shell is where it stopped, and the command fails", async () => {
  const tasks = fileOf(task({ setup: "echo trying; touch half; exit 7" }));
  expect(await piped("ls", "--tasks", tasks)).toMatchObject({
    code: 1,
    stdout: "half\n",
    stderr: expect.stringMatching(/trying\nWarning: no agent would start here.*t failed: setup exited with 7/s),
  });
});

test("it ends when the reader of its output leaves", async () => {
  const { child, ended } = startCli(["shell", "--tasks", fileOf(task())]);
  child.stdin.end("yes");
  child.stdout.once("data", () => child.stdout.destroy());
  expect((await ended).code).toBe(0);
});

test("a task that is not named, or not there, is refused", async () => {
  const tasks = fileOf(task(), task({ id: "u" }));
  expect(await Promise.all([piped("", "--tasks", tasks), piped("", "--tasks", tasks, "--task", "v")])).toMatchObject([
    { code: 2, stderr: expect.stringContaining("--task is needed, to choose one of the 2 tasks, such as t") },
    { code: 2, stderr: expect.stringContaining('--tasks has no task "v"') },
  ]);
});
