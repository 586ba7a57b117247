// Stores that the real gateway and runner wrote, each with one cause planted at a known version.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, prepareRun } from "../../support/cli.js";
import { admin, ok, post, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const solve = replies(bash("touch done"));

async function report(store, ...flags) {
  const { code, stdout, stderr } = await cli(["report", "--store", store, ...flags]);
  expect(code, stderr).toBe(0);
  return flags.includes("--json") ? JSON.parse(stdout) : stdout;
}

async function train(service, versions) {
  for (const version of versions) {
    await service.pause();
    await service.resume(version);
    await service.submit(`at-${version}`, { n: 4 });
    await service.wait(`at-${version}`);
  }
}

async function expectFirst(store, version, what, words) {
  const [worst] = (await report(store, "--json")).comparisons;
  expect([worst.version, worst.changes[0].what]).toEqual([version, what]);
  const [heading, first] = (await report(store)).split("\n");
  expect([heading, first]).toEqual([expect.stringContaining(`at version ${version} `), expect.stringMatching(words)]);
  return worst;
}

test("an engine outage is named first, though retries have made up for it", async () => {
  let isDown = false;
  const service = await startService([], (prompt) => (isDown ? { status: 400 } : solve(prompt)));
  await train(service, [1, 2, 3]);
  isDown = true;
  const outage = train(service, [4]);
  await expect
    .poll(() => service.printed.stderr.match(/engine_failed, trying/g)?.length, { timeout: 60_000 })
    .toBeGreaterThan(5);
  isDown = false;
  await outage;
  await train(service, [5]);
  const { before, after } = await expectFirst(
    service.store,
    4,
    "engine_failed",
    /cause.*engine_failed.*scripted failure/,
  );
  expect([before.figures.failure_share, after.figures.mean_reward]).toEqual([0, 1]);
});

test("a changed template is named above the malformed calls and the fall in reward that it brings", async () => {
  const first = await startService([], (prompt) =>
    prompt.startsWith("Oops") ? "<tool_call>\n{\n</tool_call>" : solve(prompt),
  );
  await train(first, [1, 2, 3]);
  await first.stop("SIGINT");
  const { chat_template: template } = JSON.parse(readFileSync(join(first.model, "tokenizer_config.json"), "utf8"));
  const edited = join(scratch({ "edited.jinja": `Oops${template}` }), "edited.jinja");
  await train(await first.start(["--chat-template", edited]), [4, 5]);
  const { changes } = await expectFirst(first.store, 4, "template", /cause.*chat template changed from \w{8} to \w{8}/);
  expect(changes.map(({ what }) => what).slice(0, 3)).toEqual(["template", "malformed_calls", "reward"]);
});

test("a rise in malformed calls is named above the fall in reward, found or asked for", async () => {
  let isBroken = false;
  const service = await startService([], (prompt) => (isBroken ? "<tool_call>\n{\n</tool_call>" : solve(prompt)));
  await train(service, [1, 2, 3]);
  expect(await report(service.store)).toMatch(/^Nothing changed/);
  isBroken = true;
  await train(service, [4, 5]);
  const { changes } = await expectFirst(service.store, 4, "malformed_calls", /cause.*malformed.*from 0% to 100%/);
  expect(changes[1]).toMatchObject({ what: "reward", tier: "effect", before: 1, after: 0 });
  expect(await report(service.store, "--before", "2", "--after", "5")).toMatch(/^.*5 against version 2:\n.*malformed/);
});

test("two runs are compared by name, and what a user or a task wrote cannot drive the terminal", async () => {
  const hostile = "\x1b[2J\x9b\u202e\nWhat changed";
  const { args, store, tasksPath } = await prepareRun([task({ prompt: hostile })], solve);
  const edited = join(scratch({ "t.jsonl": readFileSync(tasksPath, "utf8").replace("-f done", "-d done") }), "t.jsonl");
  await cli([...args, "--name", hostile]);
  await cli([...args, "--name", "7", "--temperature", "0.5", "--tasks", edited]);
  const flags = ["--before", hostile, "--after", "run:7"];
  const { comparisons, runs } = await report(store, ...flags, "--json");
  expect(comparisons[0].changes).toMatchObject([{ what: "sampling:temperature", after: "0.5" }, { what: "grader" }]);
  expect(runs.map(({ name, figures }) => [name, figures.mean_reward])).toEqual([
    [hostile, 1],
    ["7", 0],
  ]);
  expect((await report(store, "--json")).comparisons[0].changes).toEqual(comparisons[0].changes);

  const text = await report(store, ...flags);
  expect(text).toContain("\\x1b[2J\\x9b\\u202e\\x0aWhat changed");
  const json = await cli(["report", "--store", store, "--json"]);
  const refused = await cli(["report", "--store", store, "--before", "nope", "--after", "7"]);
  expect(refused).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/--before: no episode has .*"nope".*\(7\)/s),
  });
  for (const printed of [text, json.stdout, refused.stderr]) expect(printed).not.toMatch(/[^\P{Cc}\n]|\u202e/u);
  expect(await cli(["report", "--store", store, "--after", "7"])).toMatchObject({ code: 2 });
});

test("a gateway's store with no runner shows its outage, at a version that sampled nothing", async () => {
  let isDown = false;
  const gateway = await startTestGateway({ policy: () => (isDown ? { status: 400 } : "hello") });
  expect(await report(gateway.folder)).toMatch(/^There is nothing to compare yet/);
  for (const version of ["a", "b", "c", "d"]) {
    await weightsOf(gateway.url).resume(version);
    isDown = version === "c";
    for (let episode = 0; episode < 6; episode++) {
      const session = await gateway.session();
      await session.request([user("hi")]);
      await ok(post(session.reward_info_url, { reward_info: { reward: isDown ? 0 : 1 } }, admin));
      await session.finalize();
    }
  }
  await expectFirst(gateway.folder, "c", "engine_failed", /from 0% to 100%/);
});
