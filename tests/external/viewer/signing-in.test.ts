// The ways to give the page its key.
import { expect, test } from "vitest";
import { eventually } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { ADMIN_KEY } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { replies } from "../../support/runner.js";
import { startRunner } from "../../support/stores.js";
import { startView } from "../../support/viewer.js";
import { has, openPage, TRAINED } from "./support.js";

const groundsOf = (page, selector) =>
  page.locator(selector).evaluateAll((all) => [...new Set(all.map((each) => getComputedStyle(each).backgroundColor))]);

test("serve asks for the key, and then shows a trainer's groups by weight version", async () => {
  let command = "touch done";
  const service = await startService([], (prompt) => replies(bash(command))(prompt));
  for (const version of [1, 2]) {
    await service.resume(version);
    await service.submit(`g${version}`, { n: 2 });
    await service.wait(`g${version}`);
    command = "true";
  }
  const held = gate();
  const calls = service.engine.calls.length;
  service.engine.script({ text: "Begun by one set of weights", hold: held, holdAt: 10 }, ", ended by the next.");
  await service.submit("spanning");
  await eventually(() => expect(service.engine.calls).toHaveLength(calls + 1));

  const { page, requested, click, sees, lists, look } = await openPage(`${service.url}/view#/groups`);
  await page.getByLabel("Admin key").fill("wrong");
  await page.keyboard.press("Enter");
  await sees(".notice", [has("did not accept")]);
  await sees("table", []);
  await look("sign-in");
  await service.pause();
  await service.resume(3);
  await service.wait("spanning");
  await page.getByLabel("Admin key").fill(ADMIN_KEY);
  await page.keyboard.press("Enter");
  await sees(".rewards", ["0.000", "0.0000.000", "1.0001.000"]);

  await click("Runs");
  await sees("h1", ["Runs"]);
  await page.locator("td a").click();
  await lists("Weight version", ["3", "2", "1"]);
  await lists("Mean reward", ["0.000", "0.000", "1.000"]);
  const chart = page.getByRole("img", { name: /^Reward/ });
  await chart.click({ position: { x: (await chart.boundingBox()).width - 40, y: 60 } });
  await sees(".bar > strong", ["1 episode"]);
  await click("t");
  await click("Tokens");
  await click("Version");
  await sees(".legend li", ["context", "version 2", "version 3"]);
  await page.getByRole("button", { name: "Least likely" }).click();
  await eventually(async () => expect(await groundsOf(page, TRAINED)).toHaveLength(2));
  await look("versions");
  await click("Logprob");
  await sees(".legend li", ["context", "0", "-0.5", "-1.5", "-3", "-8"]);

  const kept = await page.evaluate(() =>
    JSON.stringify([localStorage, sessionStorage, document.cookie, location.href]),
  );
  expect(JSON.stringify([kept, requested, await page.context().cookies(), service.printed])).not.toContain(ADMIN_KEY);
});

test("the link that view prints signs in, also when pasted into an open tab, and its key leaves the address", async () => {
  const server = await startView([startRunner().store]);
  const { page, requested, sees } = await openPage(server.url);
  await page.getByLabel("Admin key").waitFor();
  await page.goto(server.link);
  await sees(".status", ["Live"]);
  expect(page.url()).toBe(`${server.url}/view/#/`);
  expect(requested.join()).not.toContain(server.key);
});
