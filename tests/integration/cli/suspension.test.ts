import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { commandLine, descendants, eventually, exported, prepareRun, startCli } from "../../support/cli.js";
import { gradedBy, task } from "../../support/runner.js";

test("a run that is suspended for longer than a grader's limit keeps the episode's reward", async () => {
  const { args, store } = await prepareRun([task(gradedBy("sleep 1.01; sleep 1", { timeout_s: 6 }))], () => "Done.");
  const { child, ended } = startCli([...args, "--agent", "builtin", "--retries", "0"]);
  const pids = await eventually(() => {
    const below = descendants(child.pid);
    expect(below.map(commandLine)).toContain("sleep 1.01 ");
    return [child.pid, ...below];
  });
  const signal = (name) => {
    for (const pid of pids)
      try {
        process.kill(pid, name);
      } catch {
        // It has ended since it was listed.
      }
  };
  signal("SIGSTOP");
  await sleep(8000);
  signal("SIGCONT");
  const { code, stderr } = await ended;
  expect(code, stderr).toBe(0);
  expect(await exported(store)).toMatchObject([{ reward: 1 }]);
});
