import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { EpisodeIndex } from "../../../src/records/episode-index.js";
import { StoreReader } from "../../../src/records/store-reader.js";
import { cli, exported, prepareRun, startServe } from "../../support/cli.js";
import { startTestGateway } from "../../support/gateway.js";
import { task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";
import { copyOf, startRunner, storeFlags } from "../../support/stores.js";

function read(...stores) {
  const reader = new StoreReader(...stores);
  const episodes = [...reader.episodes()].map(({ exported }) => exported);
  reader.close();
  return episodes;
}

const orders = (items) =>
  items.length < 2
    ? [items]
    : items.flatMap((item, at) => orders(items.toSpliced(at, 1)).map((rest) => [item, ...rest]));

test("a runner's store and its shards' give each episode once, with its messages and its evidence", async () => {
  const [one, two, runner] = [await startTestGateway(), await startTestGateway(), startRunner()];
  await runner.play("a-0", one, { reward: null });
  await runner.play("a-1", one);
  await runner.play("a-0", two);
  await (await two.session()).finalize();
  const stores = [one.folder, runner.store, two.folder];

  for (const order of orders(stores))
    expect(read(...order)).toMatchObject([...read(runner.store), { episode_id: null }]);
  const lines = async (format) =>
    (await cli(["export", ...storeFlags(...stores), "--format", format])).stdout.trim().split("\n").map(JSON.parse);
  expect((await lines("sft")).map((each) => [each.episode_id, each.messages[0].content])).toEqual([
    ["a-0", "do a-0"],
    ["a-1", "do a-1"],
  ]);
  expect(await lines("atif")).toHaveLength(2);
  expect((await cli(["audit", ...storeFlags(...stores)])).stdout).toContain("Audit passed: 3 episodes, 2 rows");
  expect((await cli(["audit", ...storeFlags(runner.store, one.folder)])).stdout).toContain("failed for 1 of 2");
  expect(await cli(["export", ...storeFlags(...stores), "--out", join(two.folder, "sessions.db")])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("a file of the store itself"),
  });
});

test("a store named twice, or beside a copy from any time, gives what it gives alone", async () => {
  const gateway = await startTestGateway();
  const { store, ledger, begin, play } = startRunner(gateway.folder);
  const graded = await play("a-0", gateway);
  await play("b-0", gateway, { reward: null });
  const [running, open] = [await begin("a-1", gateway), await gateway.session()];
  const early = copyOf(store);
  await Promise.all([running.finish(), open.finalize(), play("b-0", gateway), play("a-2", gateway)]);
  ledger.replaceGrade(graded, { outcome: "completed", reward: 0.5, detail: "", log: "" });
  const link = join(scratch(), "link");
  symlinkSync(store, link);

  const alone = read(store);
  expect(alone.map((each) => each.episode_id)).toEqual(["a-0", "a-1", "a-2", "b-0", null]);
  expect(read(store, link, `${store}/`)).toEqual(alone);
  for (const order of orders([early, store, copyOf(store)])) expect(read(...order)).toEqual(alone);
});

test("a shard's copy from before an episode ended does not cut its rows short", async () => {
  const [shard, runner] = [await startTestGateway(), startRunner()];
  const { finish } = await runner.begin("a-0", shard);
  const early = copyOf(shard.folder);
  await finish();
  expect(read(runner.store, early)).toMatchObject([{ trajectories: [{ num_turns: 2 }] }]);
});

test("two runners that gave the same ids lose no episode, and the export says so", async () => {
  const [shard, first, second] = [await startTestGateway(), startRunner(), startRunner()];
  await first.play("a-0", shard);
  await second.play("a-0", shard);
  const { stdout, stderr } = await cli(["export", ...storeFlags(first.store, second.store, shard.folder)]);
  expect(new Set(stdout.match(/"session_id":"[^"]+"/g)).size).toBe(2);
  expect(stderr).toMatch(/Wrote 2 episodes.*Warning: 1 episodes have the episode_id/s);
  expect(read(first.store, shard.folder).map((each) => each.episode_id)).toEqual(["a-0", null]);
});

test("two runners' groups with one id stay two, in any order and beside a copy, in exports and the report", async () => {
  const gateways = [await startTestGateway(), await startTestGateway()];
  const stores = gateways.map(({ folder }) => folder);
  let early = "";
  for (const [reward, gateway] of gateways.entries()) {
    const runner = startRunner(gateway.folder);
    await runner.play("a-0", gateway, { reward });
    early = copyOf(gateway.folder);
    await runner.play("a-1", gateway, { reward });
  }
  const guest = await gateways[1].session({ metadata: { group_id: "a" } });
  await guest.finalize();
  const expected = ["a 0", "a 0", "a~2 1", "a~2 1", "a~2 null"];
  for (const order of orders([...stores, early])) {
    const exportedAs = read(...order).map((each) => `${each.group_id} ${each.reward}`);
    // A group's episodes stand together.
    expect(exportedAs[0] === "a 0" ? exportedAs : [...exportedAs.slice(3), ...exportedAs.slice(0, 3)]).toEqual(
      expected,
    );
    const index = new EpisodeIndex(order);
    index.close();
    expect(index.summaries.map(({ groupId, reward }) => `${groupId} ${reward}`)).toEqual(expected);
  }
  const { figures } = JSON.parse((await cli(["report", "--json", ...storeFlags(...stores)])).stdout);
  expect(figures).toMatchObject({ groups: 2, no_signal_share: 1 });
});

test("a recipe names one store or several, and a command that takes one refuses more", async () => {
  const gateway = await startTestGateway();
  await (await gateway.session()).finalize();
  const folder = scratch({ "one.yaml": `store: ${gateway.folder}`, "two.yaml": `store: [${gateway.folder}, none]` });
  expect((await cli(["audit", join(folder, "one.yaml")])).stdout).toContain("1 episodes");
  expect((await cli(["audit", join(folder, "two.yaml")])).stderr).toContain(`${folder}/none is not a Rollcage store`);
  for (const args of [
    ["run", join(folder, "two.yaml")],
    ["serve", ...storeFlags("a", "b")],
  ])
    expect(await cli(args)).toMatchObject({ code: 2, stderr: expect.stringContaining("takes one store") });
});

test("regrade finds a reply in a shard's store", async () => {
  const asking = (expected) => [task({ grader: { kind: "answer", expected, match: "numeric" } })];
  const { modelFlags, store: shard, tasksPath } = await prepareRun(asking(41), () => "42");
  const [{ url }, store] = [await startServe(modelFlags), scratch()];
  const ran = await cli(["run", "--tasks", tasksPath, "--gateway", url, "--store", store]);
  expect(ran.code, ran.stderr).toBe(0);
  writeFileSync(tasksPath, jsonl(asking(42)));
  const regrade = (...stores) => cli(["regrade", "--tasks", tasksPath, "--write", ...storeFlags(...stores)]);
  expect(await regrade(store)).toMatchObject({ code: 1, stderr: expect.stringContaining("add a --store") });
  expect(await regrade(shard, store)).toMatchObject({ code: 0, stderr: expect.stringContaining("0 becomes 1") });
  expect(await exported(store, "--store", shard)).toMatchObject([{ reward: 1 }]);
});
