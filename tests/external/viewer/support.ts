import { join } from "node:path";
import { chromium } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { cli, eventually, prepareRun } from "../../support/cli.js";
import { startView } from "../../support/viewer.js";

const LAPTOP = { width: 1366, height: 800 };
const NARROW = { width: 390, height: 800 };

export const TRAINED = ".token.trained";
export const has = (text) => expect.stringContaining(text);
export const turnOf = (prompt) => prompt.split("<|im_start|>assistant").length - 2;

/** Opens a page, and fails the test if it throws, breaks its policy, opens a dialog or asks another server for anything. */
export async function openPage(url, view) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-quic"] });
  const page = await browser.newPage({ viewport: LAPTOP });
  const [trouble, requested] = [[], []];
  page.on("pageerror", (error) => trouble.push(error.message));
  page.on("dialog", (dialog) => trouble.push(dialog.message()) && dialog.dismiss());
  page.on("console", (message) => message.text().startsWith("Failed to load") || trouble.push(message.text()));
  page.on("request", (request) => requested.push(request.url()));
  onTestFinished(async () => {
    await browser.close();
    expect([...trouble, ...requested.filter((each) => !each.startsWith(`${new URL(url).origin}/`))]).toEqual([]);
  });
  await page.goto(url);
  if (view) {
    await page.locator(".status").waitFor();
    await page.goto(new URL(view, url).href);
  }

  /** Checks at both widths that nothing sticks out of the window. */
  async function look(name) {
    for (const [width, size] of Object.entries({ narrow: NARROW, laptop: LAPTOP })) {
      await page.setViewportSize(size);
      await eventually(async () =>
        expect(await page.evaluate(() => document.documentElement.scrollWidth), name).toBeLessThanOrEqual(size.width),
      );
      const folder = process.env.SCREENSHOTS;
      if (folder) await page.screenshot({ path: join(folder, `${name}-${width}.png`) });
    }
  }

  /** The texts under a heading of the first table that has it. */
  const column = (title) =>
    page.evaluate((wanted) => {
      const heading = [...document.querySelectorAll("th")].find((each) => each.textContent === wanted);
      const rows = heading?.closest("table").tBodies[0].rows;
      return rows && [...rows].map(({ cells }) => cells[heading.cellIndex].textContent.trim());
    }, title);
  return {
    column,
    lists: (title, texts) => eventually(async () => expect(await column(title), `under ${title}`).toEqual(texts)),
    /** Waits until the figure with this label matches, on each side. */
    shows: (label, ...texts) =>
      eventually(async () =>
        expect(await page.locator(`.figures dt:text-is("${label}") + dd`).allTextContents(), label).toEqual(texts),
      ),
    page,
    requested,
    trouble,
    look,
    click: (name) => page.getByRole("link", { name, exact: true }).first().click(),
    /** Waits until the texts of the selector's elements match. */
    sees: (selector, texts) =>
      eventually(async () => expect(await page.locator(selector).allTextContents()).toEqual(texts)),
  };
}

export const viewOf = async (stores, view) => openPage((await startView(stores)).link, view);

/** A real run in real sandboxes, on a scripted engine, and the page on its store. */
export async function finishedRun(tasks, policy, flags = []) {
  const run = await prepareRun(tasks, policy);
  const { code, stderr } = await cli([...run.args, ...flags]);
  expect(code, stderr).toBe(0);
  return { ...run, ...(await viewOf([run.store])) };
}
