// Searching, sorting and coming back to the lists.
import { expect, test } from "vitest";
import { eventually } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { replies, task } from "../../support/runner.js";
import { startRunner } from "../../support/stores.js";
import { finishedRun, viewOf } from "./support.js";

test("a phrase with a quote, a backslash or a line break is found when it is copied from a tool call", async () => {
  const command = `grep "a\\|b" notes\n\techo 'naïve 100%_done' \x1b[0m`;
  const tasks = [task({ id: "quoting", prompt: "Quote." }), task({ id: "plain" })];
  const policy = (prompt) => replies(bash(prompt.includes("Quote.") ? command : "grep a notes"))(prompt);
  const { page, click, sees, lists } = await finishedRun(tasks, policy);
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await click("All episodes");
  await click("quoting");
  await page.locator(".call .text").selectText();
  await page.keyboard.press("ControlOrMeta+C");
  await page.goBack();

  const box = page.getByLabel("In the transcript");
  for (const enter of [() => box.press("ControlOrMeta+V"), () => box.fill('"a\\|b"'), () => box.fill("NAÏVE 100%_")]) {
    await box.fill("");
    await sees(".bar > strong", ["2 episodes"]);
    await enter();
    await sees(".bar > strong", ["1 episode"]);
    await lists("Task", ["quoting"]);
  }
});

/** The episodes of task-1 to task-120. */
async function manyTasks() {
  const { store, note } = startRunner();
  for (let at = 1; at <= 120; at++)
    await note(`g${at}-0`, { task: `task-${((at * 7) % 120) + 1}`, reward: at % 4 ? 1 : 0 });
  return viewOf([store], "#/episodes");
}

test("going back to a list finds its page, its filters and its place", async () => {
  const { page, click, column, lists, sees } = await manyTasks();
  const height = () => page.evaluate(() => scrollY);
  await page.getByLabel("Reward from").fill("1");
  await sees(".bar > strong", ["90 episodes"]);
  await click("Next");
  await sees(".pager > span", ["2 of 2 pages"]);
  const tasks = await column("Task");
  await page.evaluate(() => scrollTo(0, 600));
  await click(tasks[25]);
  await sees("h1", [tasks[25]]);
  expect(await height()).toBe(0);

  for (const comeBack of [() => page.goBack(), () => page.reload()]) {
    await comeBack();
    await lists("Task", tasks);
    expect(await page.getByLabel("Reward from").inputValue()).toBe("1");
    await eventually(async () => expect(await height(), "the list's place").toBe(600));
  }
  await click("Previous");
  await sees(".pager > span", ["1 of 2 pages"]);
  expect(await height()).toBe(0);
});

test("tasks are sorted in natural order, in every list", async () => {
  const { page, click, lists } = await manyTasks();
  const names = Array.from({ length: 120 }, (_, at) => `task-${at + 1}`);
  for (const view of ["episodes", "groups", "tasks"]) {
    await page.goto(new URL(`#/${view}?sort=task&order=asc`, page.url()).href);
    await lists("Task", names.slice(0, 50));
    await click("Task");
    await lists("Task", names.toReversed().slice(0, 50));
  }
});

test("groups of two stores that have the same id stay two", async () => {
  const [first, second] = [startRunner(), startRunner()];
  for (const [{ note }, rewards] of [
    [first, [1, 1]],
    [second, [0, 0, 0]],
  ])
    for (const [at, reward] of rewards.entries()) await note(`g-${at}`, { reward });
  const { click, sees, lists, look } = await viewOf([first.store, second.store], "#/groups?sort=episodes");
  await lists("Episodes", ["3", "2"]);
  await lists("Signal", ["no signal", "no signal"]);
  await look("two-stores");
  await click("t");
  await lists("Reward", ["0.000", "0.000", "0.000"]);
  await click("t");
  await sees(".rewards > a", ["0.000", "0.000", "0.000"]);
});
