// Two processes on one store.
import { expect, onTestFinished, test } from "vitest";
import { Cleanup } from "../../../common/cleanup.js";
import { Pruning } from "../../../src/records/prune.js";
import { StoreReader } from "../../../src/records/store-reader.js";
import { cli, eventually, exported, prepareRun, startCli, startServe } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { replies, task } from "../../support/runner.js";

const refused = (text) => ({ code: 2, stderr: expect.stringContaining(text) });
const WRITING = refused("another rollcage process is writing");
const pruneAll = (store) => ["prune", "--store", store, "--older-than", "0s"];

test("beside a live server every other writer is refused, readers work, and its episode is not disturbed", async () => {
  const { engine, url, store, tasksPath, modelFlags, args, submit, wait } = await startService();
  const held = gate();
  engine.script({ text: bash("touch done"), hold: held });
  await submit("g");
  await eventually(() => expect(engine.calls).toHaveLength(1));

  const writers = [
    ["serve", "--gateway-only", "--port", "0", ...modelFlags],
    ["serve", "--tasks", tasksPath, "--port", "0", ...modelFlags],
    args,
    ["run", "--tasks", tasksPath, "--gateway", url, "--store", store],
    ["regrade", "--tasks", tasksPath, "--write", "--store", store],
    ["reap", "--store", store],
    [...pruneAll(store), "--also", "open", "--also", "unacknowledged", "--delete"],
  ];
  expect(await Promise.all(writers.map((each) => cli(each)))).toMatchObject(writers.map(() => WRITING));
  expect(await cli(pruneAll(store))).toMatchObject({ code: 0, stdout: expect.stringContaining("have not ended") });
  expect(await exported(store)).toEqual([]);

  held.open();
  expect((await wait("g")).episodes).toMatchObject([{ attempt: 1, reward: 1 }]);
});

test("of two gateways that start at once on a new store, one serves and the other is refused", async () => {
  const { modelFlags } = await prepareRun([task()]);
  const ends = await Promise.all(
    [0, 1].map(() => {
      const { printed } = startCli(["serve", "--gateway-only", "--port", "0", ...modelFlags]);
      return eventually(
        () => printed.stderr.match(/Serving|another rollcage process/)?.[0] ?? expect.fail(printed.stderr),
      );
    }),
  );
  expect(ends.sort()).toEqual(["Serving", "another rollcage process"]);
});

test("a separate gateway and a runner can share a folder, and prune takes nothing while either has it", async () => {
  const { modelFlags, tasksPath, store } = await prepareRun([task()], replies(bash("touch done")));
  const gateway = await startServe(["--gateway-only", ...modelFlags]);
  expect((await cli(["run", "--tasks", tasksPath, "--gateway", gateway.url, "--store", store])).code).toBe(0);
  expect(await cli([...pruneAll(store), "--delete"])).toMatchObject(WRITING);
  expect((await cli(["audit", "--store", store])).stdout).toContain("Audit passed: 1 episodes, 1 rows");
});

test("prune and a reader keep each other out, so that no export sees half of a prune", async () => {
  const { args, store } = await prepareRun([task()], replies(bash("touch done")));
  await cli(args);
  const reader = new StoreReader(store);
  expect(await cli([...pruneAll(store), "--delete"])).toMatchObject(refused("another process is reading"));
  reader.close();

  const cleanup = new Cleanup();
  onTestFinished(() => cleanup.close(expect.fail));
  cleanup.own(new Pruning([store], "alone"));
  const others = [["export", "--store", store], [...pruneAll(store), "--delete"], args];
  expect(await Promise.all(others.map((each) => cli(each)))).toMatchObject([
    refused("is pruning"),
    refused("is pruning"),
    WRITING,
  ]);
  await cleanup.close(expect.fail);
  expect(await exported(store)).toHaveLength(1);
});
