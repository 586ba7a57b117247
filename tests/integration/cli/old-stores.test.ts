// Each fixture is a dump of a store that the code of its format wrote, with what that code exported from it.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { cli, exported, prepareRun, startServe } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { rolloutClient } from "../../support/rollouts.js";
import { replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

test("a store of format 1 is read as it is, and upgraded by a writer", async () => {
  const fixture = (name) => readFileSync(`tests/fixtures/format-1/${name}`, "utf8");
  const store = scratch();
  for (const name of ["sessions", "ledger"])
    new Database(join(store, `${name}.db`)).exec(`PRAGMA foreign_keys = OFF; ${fixture(`${name}.sql`)}`).close();
  const bytes = () => ["sessions", "ledger"].map((name) => readFileSync(join(store, `${name}.db`), "hex"));
  const before = bytes();

  const old = await exported(store);
  expect(old).toMatchObject(
    fixture("export.jsonl")
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  );
  const added = { min_version: null, max_version: null, prefix_cache: "unknown" };
  expect(old.map(({ trajectories }) => trajectories)).toMatchObject([[added], [added]]);
  expect((await cli(["export", "--store", store, "--format", "parquet", "--out", join(scratch(), "out")])).code).toBe(
    0,
  );
  const { figures, runs } = JSON.parse((await cli(["report", "--store", store, "--json"])).stdout);
  const trained = old.flatMap(({ trajectories }) => trajectories[0].response_mask).filter(Boolean).length;
  expect(figures).toMatchObject({ episodes: 2, trained_tokens_per_episode: trained / 2 });
  expect(runs[0].setups).toMatchObject([{ template: null, fingerprint: expect.any(String) }]);
  expect(bytes()).toEqual(before);

  const { tasksPath, model, engine } = await prepareRun([task()], replies(bash("touch done")));
  const { url } = await startServe(["--tasks", tasksPath, "--model", model, "--engine", engine.url, "--store", store]);
  const { resume, submit, wait } = rolloutClient(url);
  await resume(1);
  await submit("new");
  await wait("new");
  expect(await exported(store)).toMatchObject([...old, { group_id: "new", trajectories: [{ max_version: 1 }] }]);
});
