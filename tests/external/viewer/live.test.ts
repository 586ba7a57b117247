// The page while its store changes.
import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { cli } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { jsonl } from "../../support/scratch.js";
import { startHeldRun, startView } from "../../support/viewer.js";
import { finishedRun, has, openPage, viewOf } from "./support.js";

test("the page follows a run while it goes on, and says when it cannot", async () => {
  const run = await startHeldRun();
  const server = await startView([run.store]);
  const list = await openPage(server.link, "#/episodes");
  const { click, sees, shows } = await openPage(server.link, "#/episodes");
  await list.sees(".outcome, .status", ["1 episode running", "running"]);
  await click("t");
  await sees(".message.assistant .text", ["touch done"]);

  run.hold.open();
  await sees(".message.assistant .text", ["touch done", "All done."]);
  await shows("Reward", "1.000");
  await list.sees(".outcome, .status", ["Live", "completed"]);
  expect((await run.ended).code).toBe(0);

  server.child.kill("SIGINT");
  await list.sees(".outcome, .status", ["Not updating", "completed"]);
});

test("a killed runner's episodes show as lost", async () => {
  const run = await startHeldRun();
  const { click, sees, look } = await viewOf([run.store], "#/episodes");
  await sees(".outcome, .status", ["1 episode running", "running"]);
  run.child.kill("SIGKILL");
  await sees(".outcome, .status", ["Live", "runner_lost"]);
  await click("t");
  await sees(".cause dd", [has("The runner died")]);
  await sees(".message.assistant .text", ["touch done"]);
  await look("lost");
});

test("an open episode shows its new reward, verdict and log after a regrade", async () => {
  const graded = (command) => [task(gradedBy(command))];
  const { page, store, tasksPath, click, sees, shows } = await finishedRun(
    graded("echo first; false"),
    replies(bash("touch done")),
  );
  await click("All episodes");
  await click("t");
  await click("Logs");
  await shows("Reward", expect.stringMatching(/^0/));
  await page.getByText("first").first().waitFor();

  async function regrade(command) {
    writeFileSync(tasksPath, jsonl(graded(command)));
    const { code, stderr } = await cli(["regrade", "--write", "--store", store, "--tasks", tasksPath]);
    expect(code, stderr).toBe(0);
  }
  await regrade("echo second");
  await shows("Reward", expect.stringMatching(/^1/));
  await sees(".cause dd", [has("was graded"), has("exited with 0")]);
  await regrade("echo third");
  await sees(".card:not(.cause):first-child .text", [has("third")]);
});
