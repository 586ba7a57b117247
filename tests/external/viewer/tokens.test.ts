// An episode's tree and its tokens.
import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { eventually, exported } from "../../support/cli.js";
import { startTestGateway } from "../../support/gateway.js";
import { writeModel } from "../../support/model.js";
import { nodeAgent, task } from "../../support/runner.js";
import { picture, showTwoImages, startSeeing } from "../../support/seeing.js";
import { startRunner } from "../../support/stores.js";
import { EXPERTS, expansionOf } from "../../support/toy-model.js";
import { finishedRun, has, TRAINED, viewOf } from "./support.js";

test("a tree shows its differences, and a long row is drawn only where it is seen", async () => {
  const agent = nodeAgent(`
    const say = (content) => ({ role: "user", content });
    const reply = async (messages) => (await (await call(messages)).json()).choices[0].message;
    const history = [say("Read the log.")];
    history.push(await reply(history));
    await reply([...history, say("It has 3 errors.")]);
    history.push(say("It has 4 errors." + "\\nline of a long log".repeat(7000)));
    history.push(await reply(history));
    await reply([say("Write a title.")]);
    await reply([...history, say("Finish.")]);`);
  const policy = (prompt) => (prompt.includes("Finish.") ? "The last word" : "I see.");
  const { page, model, store, click, sees, look } = await finishedRun([task()], policy, ["--agent-command", agent]);
  await click("All episodes");
  await click("t");
  await click("Tree");
  await sees(".difference", [
    has('history_edited messages[2] (user): "It has 3 errors." became "It has 4 errors.'),
    has('new_conversation messages[0] (user): "Read the log." became "Write a title."'),
  ]);
  await sees(".line .line .turn > strong", ["Turn 1"]);
  await look("tree");
  await page.getByText("Turn 1").click();
  await sees(".message.user .text", ["Read the log.", "It has 3 errors."]);
  await sees("[aria-current=true] > header", [has("turn 1")]);

  await page.getByLabel("Row").selectOption("2");
  await page.getByRole("button", { name: /Show more \(130,516 / }).waitFor();
  await click("Tokens");
  await sees(".token-bar > p", [expect.stringMatching(/^133,\d+ tokens · 28 trained/)]);
  await page.getByRole("button", { name: "Least likely" }).click();
  await eventually(async () =>
    expect((await page.locator(TRAINED).allTextContents()).join("")).toContain("The last word"),
  );
  expect(await page.locator(".token").count()).toBeLessThan(5000);
  await page.locator(".map").click();
  await sees("output", [expect.stringMatching(/^#66,\d+ .* mask 0$/)]);
  await look("long-row");

  rmSync(model, { recursive: true });
  const without = await viewOf([store], new URL(page.url()).hash);
  await without.sees(".notice", [has("Tokens are shown as ids")]);
  await without.sees(".token[data-at='0']", [expect.stringMatching(/^\d+ $/)]);
  await without.look("no-tokenizer");
});

test("images are shown in the transcript, and folded among the tokens", async () => {
  const [small, large] = [picture(60, 200), picture(200, 1500)];
  const session = await startSeeing({ experts: EXPERTS });
  await showTwoImages(session, small, large);
  const [row] = (await session.finalize()).trajectories;
  const { page, click, sees, look } = await viewOf([session.folder], `#/episode?id=${session.session_id}`);

  const widthsIn = (role) => page.locator(`.${role} img`).evaluateAll((all) => all.map((each) => each.naturalWidth));
  await eventually(async () => expect([await widthsIn("user"), await widthsIn("tool")]).toEqual([[200], [1500]]));
  await sees(".user .text", [has("Compare"), has("with the screen.")]);
  await look("images");

  await click("Tokens");
  await page.getByRole("button", { name: /Show the prompt's first/ }).click();
  const [first, second] = [small, large].map(({ bytes }) => expansionOf(bytes).length);
  await sees(".token.folded", [`[${small.name}: ${first} tokens]`, `[${large.name}: ${second} tokens]`]);
  expect(await page.locator(".token").count()).toBe(
    row.prompt_ids.length + row.response_ids.length - first - second + 2,
  );
  await sees(".token-bar > p", [has("2 images · with routed experts")]);
  await page.locator(".token.folded").first().hover();
  await sees("output", [`#${row.images[0].start} to #${row.images[0].end - 1} · image ${small.digest}`]);
  await look("image-tokens");
});

test("two episodes' tokens are marked where they first differ", async () => {
  const model = writeModel();
  const gateway = await startTestGateway({ modelFolder: model, modelName: model });
  const { store, play } = startRunner(gateway.folder);
  const shared = "A long thought.\n".repeat(200);
  for (const [id, last, prompt] of [
    ["a-0", "Yes", "go"],
    ["a-1", "No", "go"],
    ["a-2", "No", "go"],
    ["b-0", "No", "stop"],
  ]) {
    gateway.script(`${shared}${last}`, "Done.");
    await play(id, gateway, { prompt: `${prompt}${"\nand more".repeat(100)}` });
  }
  const [first, second] = (await exported(store)).map(({ trajectories: [row] }) => [
    ...row.prompt_ids,
    ...row.response_ids,
  ]);
  const at = first.findIndex((id, place) => id !== second[place]);
  const { page, sees, look } = await viewOf([store], "#/compare?a=a-0&b=a-1&tab=tokens");
  const compare = (query) => page.goto(new URL(`#/compare?${query}&tab=tokens`, page.url()).href);
  const seek = () => page.locator(".parting-note button").first().click();

  await sees(".parting-note", Array(2).fill(`The rows part at token #${at.toLocaleString("en")}`));
  await seek();
  await sees(".token.parting", ["Y", "N"]);
  expect(await page.locator(".token.parting").first().getAttribute("data-at")).toBe(`${at}`);
  await sees(".token.parting:focus", ["N"]);
  await look("parting");

  await compare("a=a-2&b=a-1");
  await sees(".parting-note", Array(2).fill("Both rows have the same tokens."));
  await sees(".token.parting", []);
  await compare("a=a-2&b=b-0");
  await sees(".parting-note", Array(2).fill(has("in the prompt")));
  await seek();
  await sees(".token.parting", [expect.stringMatching(/^g/), expect.stringMatching(/^s/)]);
});
