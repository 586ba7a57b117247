import { randomBytes } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, onTestFinished, test, vi } from "vitest";
import { Cleanup } from "../../../common/cleanup.js";
import { prune as pruneHere } from "../../../src/commands/prune.js";
import { SessionFile } from "../../../src/records/session-file.js";
import { cli, exported } from "../../support/cli.js";
import { startTestGateway, user } from "../../support/gateway.js";
import { startService } from "../../support/rollouts.js";
import { never } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { startRunner, storeFlags } from "../../support/stores.js";

const FILES = ["sessions.db", "ledger.db"];

async function daysAgo(days, work) {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() - days * 86_400_000 });
  onTestFinished(() => void vi.useRealTimers());
  return work().finally(() => vi.useRealTimers());
}

async function prune(stores, ...flags) {
  const { code, stdout, stderr } = await cli(["prune", ...storeFlags(...[stores].flat()), ...flags]);
  expect(code, stderr).toBe(0);
  return stdout;
}

async function remaining(...stores) {
  expect((await cli(["audit", ...storeFlags(...stores)])).stdout).toContain("Audit passed");
  return (await exported(stores[0], ...storeFlags(...stores))).map((each) => each.episode_id);
}

/** The number of rows in each table that has any. */
function rowCounts(path) {
  const db = new Database(path, { readonly: true });
  const tables = db.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").pluck().all();
  const counts = tables.map((name) => [name, db.prepare(`SELECT count(*) FROM ${name}`).pluck().get()]);
  db.close();
  return Object.fromEntries(counts.filter(([, count]) => count > 0));
}

/** Fills stores, and then lets go of them. */
async function filled(fill, { isSeparate = false } = {}) {
  const gateway = await startTestGateway();
  const runner = startRunner(isSeparate ? scratch() : gateway.folder);
  await fill({ ...runner, gateway, play: (id, options) => runner.play(id, gateway, options) });
  runner.ledger.close();
  await gateway.close();
  return { store: runner.store, shard: gateway.folder };
}

test("a dry run names what would go, and --delete takes whole old groups and gives their space back", async () => {
  const SECRET = "a line that only old data has";
  const bulk = () => SECRET + randomBytes(50_000).toString("hex");
  const { store } = await filled(async ({ play, gateway, ledger }) => {
    await daysAgo(40, async () => {
      await play("old-0", { reward: null });
      const key = await play("old-0", { log: bulk(), prompt: bulk() });
      ledger.replaceGrade(key, { outcome: "completed", reward: 0, detail: "", log: SECRET });
      await play("mixed-0");
      await (await gateway.session()).finalize();
    });
    await play("mixed-1");
  });
  const bytes = () => FILES.map((name) => readFileSync(join(store, name), "latin1"));
  const [before, episodes] = [bytes(), await exported(store, "--logs")];

  const listing = /run r1 \(name of r1\): 1 groups, 1 episodes, 2 sessions\n +no run: 0 groups, 0 episodes, 1 sessions/;
  expect(await prune(store, "--older-than", "30d")).toMatch(listing);
  expect(await prune(store, "--older-than", "1000h", "--delete")).toContain("nothing");
  expect(await exported(store, "--logs")).toEqual(episodes);

  expect(await prune(store, "--older-than", "30d", "--delete")).toMatch(listing);
  expect(await remaining(store)).toEqual(["mixed-0", "mixed-1"]);
  expect(await exported(store, "--logs")).toEqual(episodes.filter(({ group_id }) => group_id === "mixed"));
  for (const [at, name] of FILES.entries()) {
    expect([before[at].includes(SECRET), bytes()[at].includes(SECRET)]).toEqual([true, false]);
    expect(statSync(join(store, name)).size).toBeLessThan(before[at].length - 90_000);
  }

  await prune(store, "--older-than", "0s", "--delete");
  expect(FILES.map((name) => rowCounts(join(store, name)))).toEqual([{}, {}]);
});

test("--run takes one run, and with --older-than only its old groups", async () => {
  const { store } = await filled(async ({ play, gateway }) => {
    await daysAgo(2, () => Promise.all([play("a-0"), play("b-0", { run: "r2" })]));
    await play("c-0");
    await (await gateway.session()).finalize();
  });
  await prune(store, "--run", "r1", "--older-than", "1d", "--delete");
  expect(await remaining(store)).toEqual(["b-0", "c-0", null]);
  await prune(store, "--run", "name of r1", "--delete");
  expect(await remaining(store)).toEqual(["b-0", null]);
});

test("what has not ended stays, and on request goes by the time of its last call", async () => {
  const { store } = await filled(async ({ begin, play, gateway }) => {
    const [, live] = await daysAgo(9, async () => {
      await play("a-0");
      await begin("a-1", gateway);
      return Promise.all([gateway.session(), gateway.session()]);
    });
    await live.chat([user("still here")]);
  });
  expect(await prune(store, "--older-than", "1d", "--delete")).toMatch(/nothing\nKept +2 .* not ended/);
  await prune(store, "--older-than", "1d", "--also", "open", "--delete");
  expect(rowCounts(join(store, "sessions.db"))).toEqual({ sessions: 1, turns: 1 });
});

test("a trainer's unacknowledged group stays unless asked for, and a pruned id is not run again", async () => {
  let service = await startService();
  for (const id of ["done", "received", "waiting"]) await service.submit(id);
  await Promise.all([service.wait("done"), service.wait("received")]);
  await service.acknowledge("done");
  await expect.poll(service.counts, { timeout: 30_000 }).toMatchObject({ finished: 2 });
  const pruneAndRestart = async (...flags) => {
    await service.stop("SIGINT");
    const printed = await prune(service.store, "--older-than", "0s", "--delete", ...flags);
    service = await service.start();
    return printed;
  };

  expect(await pruneAndRestart()).toMatch(/Kept +2 groups that no trainer has acknowledged/);
  expect((await service.receive()).groups).toMatchObject(Array(2).fill({ episodes: [{ trajectories: [{}] }] }));
  expect(await service.submit("done")).toEqual({ id: "done", state: "acknowledged" });

  await pruneAndRestart("--also", "unacknowledged");
  expect((await service.receive({ ids: ["waiting"] })).closed).toEqual([{ id: "waiting", state: "cancelled" }]);
  expect(await remaining(service.store)).toEqual([]);
});

const onShard = () =>
  filled(
    async ({ play }) => {
      await play("a-0", { reward: null });
      await play("a-0");
      await play("b-0", { run: "r2" });
    },
    { isSeparate: true },
  );

test("a runner's store and a shard's are pruned together, and neither alone unless asked", async () => {
  const { store, shard } = await onShard();
  for (const alone of [store, shard])
    expect(await prune(alone, "--older-than", "0s", "--delete")).toMatch(/nothing\nKept .* --store names/);
  await prune([shard, store], "--run", "r1", "--delete");
  expect(await remaining(store, shard)).toEqual(["b-0"]);

  await prune(store, "--run", "r2", "--also", "partial", "--delete");
  expect(await remaining(store, shard)).toEqual([]);
  await prune([store, shard], "--older-than", "1d", "--delete");
  expect([rowCounts(join(store, "ledger.db")), rowCounts(join(shard, "sessions.db"))]).toEqual([{}, {}]);
});

test("a prune that is cut short between two files leaves no stray episode, and the same command finishes it", async () => {
  const { store, shard } = await onShard();
  const cut = vi.spyOn(SessionFile.prototype, "deleteWhere").mockImplementation(() => expect.fail("cut short"));
  onTestFinished(() => cut.mockRestore());
  const cleanup = new Cleanup();
  const config = { store: [store, shard], run: ["r1"], also: [], delete: true };
  await expect(pruneHere(config, { cleanup, cancel: never })).rejects.toThrow("cut short");
  await cleanup.close(expect.fail);

  expect(await remaining(store, shard)).toEqual(["b-0"]);
  await prune([store, shard], "--run", "r1", "--delete");
  expect(rowCounts(join(shard, "sessions.db"))).toMatchObject({ sessions: 1, turns: 2 });
});

test("bad usage is named, and deletes nothing", async () => {
  const [{ store }, other] = [await filled(({ play }) => play("a-0")), startRunner()];
  for (const [flags, message] of [
    [[], "--older-than or --run is needed"],
    [["--older-than", "30"], "such as 30d"],
    [["--older-than", "-1d"], "such as 30d"],
    [["--run", "none"], "no run with the id or name"],
    [["--run", "r1", "--also", "open"], "needs --older-than"],
    [["--run", "r1", "--store", scratch()], "is not a Rollcage store"],
    [["--run", "r1", "--store", other.store], "one at a time"],
  ])
    expect(await cli(["prune", "--store", store, "--delete", ...flags])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(message),
    });
  expect(await remaining(store)).toEqual(["a-0"]);
});
