// A run's overview, on a real `serve` whose weights are updated and rolled back.
import { expect, test } from "vitest";
import { trainWithRollback } from "../../support/viewer.js";
import { has, viewOf } from "./support.js";

async function overview() {
  const { store, run } = await trainWithRollback();
  return viewOf([store], `#/run?run=${run}`);
}

test("a version that returns after a rollback is a step of its own", async () => {
  const { page, click, lists, sees, look } = await overview();
  await lists("Weight version", ["1", "2", "1"]);
  await lists("Mean reward", [has("0.250 ("), has("0.667 ("), has("0.500 (")]);
  await look("rollback");
  await click("1");
  await sees(".bar > strong", ["4 episodes"]);
  await page.goBack();

  await click("Compare versions");
  await lists("Difference", [has("0.000 ("), expect.any(String), expect.any(String)]);
  await page.getByLabel("Weights before").selectOption("Version 2, step 2");
  await sees(".halves h2", ["Tasks won: 1", "Tasks lost: 1", "Each side", "What changed"]);
  await look("versions-compared");
  await click("0.500");
  await lists("Reward", expect.arrayContaining(["0.000", "1.000"]));
  await lists("Task", ["task-9", "task-9"]);
});

test("a click on a chart lists the episodes that make up that point", async () => {
  const { page, column, lists, sees, look } = await overview();
  /** Clicks version 2, at a share of the chart's height from its top. */
  async function pick(title, height, count) {
    const chart = page.getByRole("img", { name: new RegExp(`^${title}`) });
    const { width } = await chart.boundingBox();
    await chart.click({ position: { x: 0.57 * width, y: 10 + 120 * height } });
    await sees(".bar > strong", [count]);
  }

  await pick("Reward", 0.5, "6 episodes");
  expect((await column("Reward")).sort()).toEqual([...Array(2).fill("0.000"), ...Array(4).fill("1.000")]);
  await page.goBack();
  await pick("Outcomes", 0.1, "2 of 8 episodes");
  await lists("Outcome", ["setup_failed", "setup_failed replaced"]);
  await look("point");
  await page.goBack();
  await pick("Outcomes", 0.8, "6 of 8 episodes");
  await page.goBack();
  await pick("Groups with no signal", 0.5, "3 groups");
  await page.goBack();
  await pick("Time by stage", 1, "7 episodes");
  await page.goBack();
  await pick("Rows per episode", 0.5, "6 episodes");
  await page.goBack();
  await pick("Trouble in replies", 0.1, "1 of 6 episodes");
  await lists("Task", ["task-9"]);
});

test("a run counts its outcomes, and each count opens its episodes", async () => {
  const { page, click, lists, sees } = await overview();
  const counts = {
    "completed 16": Array(16).fill("completed"),
    "setup_failed 1": ["setup_failed"],
    "setup_failed, then retried 1": ["setup_failed replaced"],
  };
  await sees(".counts a", Object.keys(counts));
  for (const [at, outcomes] of Object.values(counts).entries()) {
    await page.locator(".counts a").nth(at).click();
    await lists("Outcome", outcomes);
    await click("Overview");
  }
});
