// What tasks, agents, models and trainers write stays text.
import { expect, test } from "vitest";
import { eventually } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { finishedRun, has, TRAINED, viewOf } from "./support.js";

const SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>";
const HOSTILE = `${SCRIPT}\x1b[31mred\x07\u202eevil`;
const HARMLESS = `${SCRIPT}\\x1b[31mred\\x07\\u{202e}evil`;

test("markup and escape codes stay text in every view", async () => {
  const hostile = task({
    id: SCRIPT,
    prompt: HOSTILE,
    files: { page: HOSTILE },
    metadata: { [HOSTILE]: HOSTILE },
    ...gradedBy("cat page; false"),
  });
  const policy = replies(`<think>\n${HOSTILE}\n</think>\n\n${HOSTILE}\n${bash("tee copy <page")}`, HOSTILE);
  const { page, trouble, click, sees, look } = await finishedRun([hostile], policy, ["--name", HOSTILE]);
  async function isInert(selector, text = HARMLESS) {
    await eventually(async () => expect((await page.locator(selector).allTextContents()).join("")).toContain(text));
    expect(await page.locator("main :is(script, img)").count()).toBe(0);
    expect(await page.locator("main").textContent()).not.toMatch(/[^\P{Cc}\n\t]|\p{Cf}/u);
  }

  await isInert("td");
  await click(HARMLESS);
  await isInert(".fields");
  await click("Tasks");
  await isInert("td", SCRIPT);
  await page.getByLabel("Group by metadata").selectOption(HOSTILE);
  await isInert("td");
  await click(HARMLESS);
  await isInert(".tag");
  await click("Groups");
  await isInert("td", SCRIPT);
  await click("Episodes");
  await page.getByLabel("In the transcript").waitFor();
  await click(SCRIPT);
  for (const part of [".message.user", ".reasoning", ".message.assistant > .text", ".message.tool"])
    await isInert(part);
  await isInert(".cause", SCRIPT);
  await sees("h1", [SCRIPT]);
  await look("hostile");
  for (const [tab, selector, text] of [
    ["Tree", ".preview"],
    ["Diff", ".added"],
    ["Logs", ".card .text"],
    ["Tokens", TRAINED, `${SCRIPT}\\x1b[31mred\\x07\\xe2\\x80\\xaeevil`],
    ["Details", ".fields", "attempt"],
  ]) {
    await click(tab);
    await isInert(selector, text);
  }
  const refusal = await page.evaluate(() => {
    try {
      document.body.innerHTML = "<b>markup</b>";
    } catch (error) {
      return error.name;
    }
  });
  expect(refusal).toBe("TypeError");
  await eventually(() => expect(trouble).toEqual([has("TrustedHTML")]));
  trouble.pop();
});

test("a run shows its trainer's logprob gap and fault", async () => {
  const { submit, wait, send, store } = await startService();
  await submit("g", { n: 1 });
  const { run_id: run } = await wait("g");
  const part = { version: 3, replica: HOSTILE, present: true, tokens: 1200, mean: 0.987, largest: 25, bias: -0.8 };
  await send("/logprob_checks", { id: "c", version: 3, parts: [part], fault: { cause: "weights", message: HOSTILE } });
  const { sees, look } = await viewOf([store], `#/run?run=${run}`);
  await sees(".notice", [`The trainer's check of logprobs failed at version 3: ${HARMLESS}`]);
  await sees(".card td", ["3", HARMLESS, "the same", "1,200", "0.99", "25", "-0.8"]);
  await look("run-gap");
});
