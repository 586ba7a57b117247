// Real runs in real sandboxes, on a scripted engine, seen through Chromium.
import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { cli, eventually, exported, prepareRun, startCli } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { ADMIN_KEY } from "../../support/gateway.js";
import { bash, textOf } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { gradedBy, nodeAgent, replies, task } from "../../support/runner.js";
import { picture, showTwoImages, startSeeing } from "../../support/seeing.js";
import { startRunner } from "../../support/stores.js";
import { EXPERTS, expansionOf } from "../../support/toy-model.js";
import { startView } from "../../support/viewer.js";
import { openPage } from "./support.js";

const has = (text) => expect.stringContaining(text);
const SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>";
const HOSTILE = `${SCRIPT}\x1b[31mred\x07\u202eevil`;
const HARMLESS = `${SCRIPT}\\x1b[31mred\\x07\\u{202e}evil`;
const CALC = "def add(a, b):\n    return a - b\n";
const TRAINED = ".token.trained";

const turnOf = (prompt) => prompt.split("<|im_start|>assistant").length - 2;
const groundsOf = (page, selector) =>
  page.locator(selector).evaluateAll((all) => [...new Set(all.map((each) => getComputedStyle(each).backgroundColor))]);

async function finishedRun(tasks, policy, flags) {
  const run = await prepareRun(tasks, policy);
  const { code, stderr } = await cli([...run.args, ...flags]);
  expect(code, stderr).toBe(0);
  return { ...run, ...(await openPage((await startView([run.store])).link)) };
}

test("a run shows its trainer's logprob gap and fault", async () => {
  const { submit, wait, send, store } = await startService();
  await submit("g", { n: 1 });
  const { run_id: run } = await wait("g");
  const part = { version: 3, replica: HOSTILE, present: true, tokens: 1200, mean: 0.987, largest: 25, bias: -0.8 };
  await send("/logprob_checks", { id: "c", version: 3, parts: [part], fault: { cause: "weights", message: HOSTILE } });
  const { sees, look } = await openPage((await startView([store])).link, `#/run?run=${run}`);
  await sees(".notice", [`The trainer's check of logprobs failed at version 3: ${HARMLESS}`]);
  await sees(".card td", ["3", HARMLESS, "the same", "1,200", "0.99", "25", "-0.8"]);
  await look("run-gap");
});

test("from a run to an episode to its tokens, and beside another", async () => {
  const check = "python3 -Bc 'from calc import add; assert add(2, 3) == 5, add(2, 3); print(\"passed\")'";
  const tasks = [
    task({ id: "fix-add", prompt: "Fix add() in calc.py.", files: { "calc.py": CALC }, ...gradedBy(check) }),
    task({ id: "make-file" }),
  ];
  let edits = 0;
  const policy = (prompt) => {
    if (!prompt.includes("Fix add")) return replies(bash("touch done"))(prompt);
    if (turnOf(prompt) === 1) return `The sign is wrong.\n${bash(`sed -i 's/ - / ${edits++ ? "*" : "+"} /' calc.py`)}`;
    return turnOf(prompt) ? "Fixed." : `<think>\nI should read the file first.\n</think>\n\n${bash("cat calc.py")}`;
  };
  const { page, store, click, sees, look } = await finishedRun(tasks, policy, ["-n", "2", "--name", "first"]);

  await sees("tbody td:nth-child(-n+4)", [has("first"), "4", "0", "0.75"]);
  await look("runs");
  await click("first");
  await sees(".figures dd", ["4", "0", "0.75", "0%", "50%", "1.00"]);
  await eventually(async () => expect(await page.locator("canvas").count()).toBe(6));
  await look("run");

  await click("Groups");
  await sees("tbody td:nth-child(5)", ["no signal", "Best and worst"]);
  await look("groups");
  await click("Episodes");
  await page.getByLabel("Search").pressSequentially("fix");
  await sees("tbody td:nth-child(2)", ["fix-add", "fix-add"]);
  await click("Reward");
  await sees("tbody td:nth-child(3)", ["1", "0"]);
  await click("Reward");
  await sees("tbody td:nth-child(3)", ["0", "1"]);
  await page.reload();
  await sees("tbody td:nth-child(3)", ["0", "1"]);
  await look("episodes");
  for (const box of await page.getByRole("checkbox").all()) await box.check();
  await click("Compare");
  await sees(".figures > div:first-child dd", ["0", "1"]);
  await page.goBack();
  await page.getByLabel("In the transcript").fill("/ + /");
  await sees("tbody td:nth-child(3)", ["1"]);

  await click("fix-add");
  await sees(".reasoning .text", ["I should read the file first."]);
  await sees(".call .text", ["cat calc.py", "sed -i 's/ - / + /' calc.py"]);
  await look("transcript");
  await click("Diff");
  await sees(".removed, .added", ["-    return a - b", "+    return a + b"]);
  await look("diff");
  await click("Logs");
  await sees(".card:first-child .text", [has("passed")]);
  await look("logs");
  await click("Details");
  await sees(".card h2", ["Episode", "Set-up", "Reward info"]);
  await look("details");

  await click("Tokens");
  const episodes = await exported(store);
  const [row] = episodes.find((each) => each.task_id === "fix-add" && each.reward === 1).trajectories;
  const trained = row.response_ids.filter((_, at) => row.response_mask[at]);
  await page.getByRole("button", { name: "Least likely" }).click();
  const last = row.prompt_ids.length + row.response_ids.length - 1;
  await sees("output", [
    has(`#${last.toLocaleString("en")} · id ${trained.at(-1)} · “<|im_end|>” · mask 1 · logprob -0.`),
  ]);
  await sees(
    TRAINED,
    trained.map((id) => textOf([id]).replace("\n", "↵\n")),
  );
  await look("tokens");
  await page.getByRole("button", { name: /^Show the prompt/ }).click();
  await page.locator(".token[data-at='0']").hover();
  await sees("output", [has("“<|im_start|>” · prompt")]);

  await click("Compare");
  await sees(".figures > div:first-child dd", ["1", "0"]);
  await click("Diff");
  await sees(".added", ["+    return a + b", "+    return a * b"]);
  await click("Transcript");
  await sees(".reasoning .text", Array(2).fill("I should read the file first."));
  await look("compare");
  await page.goBack();
  await sees(".added", ["+    return a + b", "+    return a * b"]);
});

test("markup and escape codes stay text in every view", async () => {
  const hostile = task({ id: SCRIPT, prompt: HOSTILE, files: { page: HOSTILE }, ...gradedBy("cat page") });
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
  await click("Groups");
  await isInert("td", SCRIPT);
  await click("Episodes");
  await page.getByLabel("In the transcript").waitFor();
  await click(SCRIPT);
  for (const part of [".message.user", ".reasoning", ".message.assistant > .text", ".message.tool"])
    await isInert(part);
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
  const without = await openPage((await startView([store])).link, new URL(page.url()).hash);
  await without.sees(".notice", [has("Tokens are shown as ids")]);
  await without.sees(".token[data-at='0']", [expect.stringMatching(/^\d+ $/)]);
  await without.look("no-tokenizer");
});

test("the page follows a run while it goes on, and says when it cannot", async () => {
  const held = gate();
  const run = await prepareRun([task()], (prompt) =>
    turnOf(prompt) ? { text: "All done.", hold: held } : bash("touch done"),
  );
  const running = startCli(run.args);
  await eventually(() => expect(run.engine.calls).toHaveLength(2));
  const server = await startView([run.store]);
  const list = await openPage(server.link, "#/episodes");
  const { click, sees } = await openPage(server.link, "#/episodes");
  await list.sees(".outcome, .status", ["1 episode running", "running"]);
  await click("t");
  await sees(".message.assistant .text", ["touch done"]);

  held.open();
  await sees(".message.assistant .text", ["touch done", "All done."]);
  await sees(".figures > div:first-child dd", ["1"]);
  await list.sees(".outcome, .status", ["Live", "completed"]);
  expect((await running.ended).code).toBe(0);

  server.child.kill("SIGINT");
  await list.sees(".outcome, .status", ["Not updating", "completed"]);
});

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
  service.engine.script({ text: "GraderState by one set of weights", hold: held, holdAt: 10 }, ", ended by the next.");
  await service.submit("spanning");
  await eventually(() => expect(service.engine.calls).toHaveLength(calls + 1));

  const { page, requested, click, sees, look } = await openPage(`${service.url}/view#/groups`);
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
  await sees(".rewards", ["0", "00", "11"]);

  await click("Runs");
  await sees("h1", ["Runs"]);
  await page.locator("td a").click();
  await sees("tbody td:is(:first-child, :nth-child(3))", ["3", "0.00", "2", "0.00", "1", "1.00"]);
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

test("images are shown in the transcript, and folded among the tokens", async () => {
  const [small, large] = [picture(60, 200), picture(200, 1500)];
  const session = await startSeeing({ experts: EXPERTS });
  await showTwoImages(session, small, large);
  const [row] = (await session.finalize()).trajectories;
  const { link } = await startView([session.folder]);
  const { page, click, sees, look } = await openPage(link, `#/episode?id=${session.session_id}`);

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
