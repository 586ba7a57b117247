// Why an episode went as it did.
import { expect, test } from "vitest";
import { cli, prepareRun } from "../../support/cli.js";
import { afterOneCall, gradedBy, task } from "../../support/runner.js";
import { viewOf } from "./support.js";

test("a failed episode has its cause and its grader's verdict above the tabs", async () => {
  const tasks = [
    task({ id: "wrong", ...gradedBy("seq 30; echo expected 5, got 6; exit 1") }),
    task({ id: "crashed", files: { crash: "" } }),
    task({ id: "unprepared", setup: "echo no such package >&2; exit 3" }),
  ];
  const agent = afterOneCall("if [ -e crash ]; then echo KeyError: choices >&2; exit 1; fi");
  const run = await prepareRun(tasks, () => "I see.");
  await cli([...run.args, "--agent-command", agent, "--retries", "0"]);
  const { page, click, sees, look } = await viewOf([run.store], "#/episodes");
  async function topOf(id, parts) {
    await click("All episodes");
    await click(id);
    await sees(
      ".cause .fields > div",
      parts.map((part) => expect.stringMatching(part)),
    );
    const [cause, tabs] = [await page.locator(".cause").boundingBox(), await page.locator(".tabs").boundingBox()];
    expect(cause.y).toBeLessThan(tabs.y);
    await look(`cause-${id}`);
  }

  await topOf("wrong", [
    /^CauseThe agent finished/,
    /^Grader's verdict.*exited with 1/,
    /^End of grader's log22\n.*expected 5, got 6$/s,
  ]);
  await topOf("crashed", [
    /^CauseThe agent exited with an error/,
    /^Grader's verdict/,
    /^End of agent's log.*KeyError: choices/s,
  ]);
  await topOf("unprepared", [/^Cause.*could not be set up.*exited with 3/s, /^End of setup's log.*no such package/s]);
  await click("End of setup's log");
  await sees(".card h2", ["Setup's log"]);
});
