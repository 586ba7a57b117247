// The commands that read a store agree on what it holds, wherever it lies.
import { copyFileSync, mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, eventually, exported, prepareRun, startCli, startServe } from "../../support/cli.js";
import { openSession, startTestGateway, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { copyOf, largeStore, startRunner, storeFlags } from "../../support/stores.js";
import { startView } from "../../support/viewer.js";

const readOnly = (store) => ({
  wrap: ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--ro-bind", store, store],
});

/** How many episodes `export`, `report` and `view` each find. */
async function counts(stores, options) {
  const [written, report] = [
    await cli(["export", ...storeFlags(...stores)], options),
    await cli(["report", "--json", ...storeFlags(...stores)], options),
  ];
  for (const { code, stderr } of [written, report]) expect(code, stderr).toBe(0);
  const { lines } = await (await startView(stores, [], options)).ask("episodes");
  return [written.stdout.split("\n").length - 1, JSON.parse(report.stdout).figures.episodes, lines.length];
}

async function twoEpisodes() {
  const gateway = await startTestGateway();
  const runner = startRunner(gateway.folder);
  for (const id of ["a-0", "a-1"]) await runner.play(id, gateway);
  return { ...runner, gateway, close: () => gateway.close().then(() => runner.ledger.close()) };
}

test.each([
  ["at rest", async ({ store, close }) => close().then(() => store)],
  ["that is being written to", ({ store }) => store],
  ["as a crash left it", ({ store }) => copyOf(store)],
  [
    "copied with its log alone, into a folder with an odd name",
    ({ store }) => {
      const copy = join(scratch(), "100% a?b#c");
      mkdirSync(copy);
      for (const name of readdirSync(store).filter((each) => /\.db(-wal)?$/.test(each)))
        copyFileSync(join(store, name), join(copy, name));
      return copy;
    },
  ],
])("a store %s is read whole on a read-only mount", async (_state, leave) => {
  const store = await leave(await twoEpisodes());
  expect(await counts([store], readOnly(store))).toEqual([2, 2, 2]);
  expect(await cli(["audit", "--store", store], readOnly(store))).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Audit passed: 2 episodes"),
  });
});

test("the viewer on a read-only mount sees a run that starts later", async () => {
  const { store, close } = await twoEpisodes();
  await close();
  const view = await startView([store], [], readOnly(store));
  await startRunner(store).play("b-0", await startTestGateway());
  await eventually(async () => expect((await view.ask("episodes")).lines).toHaveLength(3));
});

test("an export from a read-only mount fails if a writer starts meanwhile", async () => {
  const store = await largeStore(8);
  const { child, ended } = startCli(["export", "--store", store], readOnly(store));
  await new Promise((resolve) => child.stdout.once("data", () => resolve(child.stdout.pause())));
  await (await (await startTestGateway({ folder: store })).session()).finalize();
  child.stdout.resume();
  expect(await ended).toMatchObject({ code: 2, stderr: expect.stringContaining("began to write to") });
});

test("the trial of check --gateway is in no export or figure", async () => {
  const { modelFlags, tasksPath, store } = await prepareRun([task()], replies(bash("touch done")));
  const { url } = await startServe(modelFlags);
  expect(await cli(["check", "--gateway", url, "--tasks", tasksPath])).toMatchObject({ code: 0 });
  const own = await openSession(url, { metadata: { task_id: "t", trial: true, study: "mine" } });
  await own.chat([user("go")]);
  await own.finalize();

  expect(await counts([store])).toEqual([1, 1, 1]);
  expect(await exported(store, "--purpose", "all")).toMatchObject([{ session_id: own.session_id }]);
  expect((await cli(["export", "--store", store])).stderr).toContain("Left out 1 that rollcage check played");
});

test("sessions that a prune left in a gateway's store count for no reader", async () => {
  const [shard, { store, ledger, play }] = [await startTestGateway(), startRunner()];
  await play("a-0", shard);
  await play("b-0", shard, { run: "r2" });
  ledger.close();
  expect(await cli(["prune", "--store", store, "--run", "r1", "--also", "partial", "--delete"])).toMatchObject({
    code: 0,
  });
  expect(await counts([store, shard.folder])).toEqual([1, 1, 1]);
});
