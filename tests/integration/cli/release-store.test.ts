// The fixture is a dump of a store that release a02db12 wrote, with what that release exported and reported from it.
// It holds a run, a trainer's group that was received and not acknowledged, a session that spans a weight update, and
// an open session. Never write it again with later code: a new release adds a fixture of its own.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { EpisodeIndex } from "../../../src/records/episode-index.js";
import { cli, exported, startServe } from "../../support/cli.js";
import { startEngine } from "../../support/engine.js";
import { admin, ok, post, user } from "../../support/gateway.js";
import { bash, writeModel } from "../../support/model.js";
import { rolloutClient } from "../../support/rollouts.js";
import { replies } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const FIXTURE = "tests/fixtures/release-store";
const DATABASES = ["sessions", "ledger"];
const OPEN_SESSION = "28bf7a288ac1d6e0d646053cc65770a8";

const fixture = (name) => readFileSync(join(FIXTURE, name), "utf8");
/** The release gave no task for a session that no runner opened, though its metadata named one. */
const EXPORT_TEXT = fixture("export.jsonl").replace('"task_id":null', '"task_id":"own"');
const EXPORT = EXPORT_TEXT.trim().split("\n").map(JSON.parse);

function releasedStore() {
  const store = scratch();
  for (const name of DATABASES) new Database(join(store, `${name}.db`)).exec(fixture(`${name}.sql`)).close();
  return store;
}

/** The model has a hub name and lies in the cache, since a folder's path would be part of the run's id. */
async function settingsFor(store) {
  const [cache, engine] = [scratch(), await startEngine(replies(bash("touch done")))];
  cpSync(writeModel({ files: { ".tokenizer-complete": "" } }), join(cache, "models/test--model"), { recursive: true });
  const flags = [
    "--tasks",
    `${FIXTURE}/tasks.jsonl`,
    "--model",
    "test/model",
    "--engine",
    engine.url,
    "--store",
    store,
  ];
  return { engine, flags, options: { env: { ROLLCAGE_CACHE: cache, HF_ENDPOINT: engine.url } } };
}

/** From the viewer's and the report's reader, since no export has them. */
function graderDigests(store) {
  const reader = new EpisodeIndex([store]);
  reader.close();
  return reader.summaries.flatMap(({ taskId, grader }) => (grader ? `${taskId} ${grader}` : []));
}

const GRADERS = [
  "t 5f85a5e313dcc8ced826d8fcb01ffe74",
  "files 52a9b949803ea657c1392336b20413ac",
  "answer bc690c0ec46dd50e33722d1f804f99d9",
  "t 5f85a5e313dcc8ced826d8fcb01ffe74",
];

test("readers give what the release gave, and leave the files as they are", async () => {
  const store = releasedStore();
  const bytes = () => DATABASES.map((name) => readFileSync(join(store, `${name}.db`), "hex"));
  const before = bytes();
  const printed = async (...args) => {
    const { code, stdout, stderr } = await cli([...args, "--store", store]);
    expect(code, stderr).toBe(0);
    return stdout;
  };

  expect(await printed("export", "--logs")).toBe(EXPORT_TEXT);
  expect(JSON.parse(await printed("report", "--json"))).toMatchObject(JSON.parse(fixture("report.jsonl")));
  expect(await printed("audit")).toContain("Audit passed: 5 episodes, 5 rows");
  expect(await printed("prune", "--run", "bea1d5c50aaf")).toContain("3 groups, 3 episodes, 3 sessions");
  await printed("export", "--format", "parquet", "--out", join(scratch(), "out"));
  expect(graderDigests(store)).toEqual(GRADERS);
  expect(bytes()).toEqual(before);
});

test("a writer upgrades it, and its run goes on under the same run, group and episode ids", async () => {
  const store = releasedStore();
  const { engine, flags, options } = await settingsFor(store);
  const run = async (n) => expect(await cli(["run", ...flags, "-n", n], options)).toMatchObject({ code: 0 });

  await run("1");
  expect(engine.calls).toEqual([]);
  expect(await exported(store, "--logs")).toEqual(EXPORT);
  expect(graderDigests(store)).toEqual(GRADERS);

  await run("2");
  const added = EXPORT.slice(0, 3).flatMap((first) => {
    const { run_id, group_id, reward } = first;
    return [first, { run_id, group_id, reward, episode_id: `${group_id}-1`, trajectories: [{ min_version: "eight" }] }];
  });
  expect(await exported(store, "--logs")).toMatchObject([...added, ...EXPORT.slice(3)]);
  expect(new Set(graderDigests(store))).toEqual(new Set(GRADERS));
});

test("a server goes on with its weights, its trainer's group and its open session", async () => {
  const store = releasedStore();
  const { engine, flags, options } = await settingsFor(store);
  const { url } = await startServe(flags, options);
  const { weights, submit, wait } = rolloutClient(url);
  expect(await weights()).toMatchObject({ version: "eight", resumes: 2 });

  const { run_id, session_id, trajectories } = EXPORT[3];
  expect(await submit("g", { n: 1, metadata: { step: 1 } })).toEqual({ id: "g", state: "finished" });
  const episodes = [{ episode_id: "g-0", session_id, advantage: 0, staleness: 1, trajectories }];
  expect(await wait("g")).toMatchObject({ run_id, metadata: { step: 1 }, baseline: 1, error: null, episodes });
  await submit("new");
  expect(await wait("new")).toMatchObject({ run_id, episodes: [{ trajectories: [{ max_version: "eight" }] }] });

  engine.script("Again.");
  const messages = [user("hello"), { role: "assistant", content: "Hi." }, user("again")];
  await ok(post(`${url}/sessions/${OPEN_SESSION}/v1/chat/completions`, { model: "policy", messages }));
  const result = await ok(post(`${url}/sessions/${OPEN_SESSION}/finalize`, {}, admin));
  expect(result.trajectories).toMatchObject([{ num_turns: 2, min_version: "eight" }]);
  expect((await cli(["audit", "--store", store])).stdout).toContain("Audit passed: 7 episodes, 7 rows");
});

test("its episodes replay, a run's and a trainer's", async () => {
  const store = releasedStore();
  for (const episode of [["e64b5ea54f95800c66de-0", "--tasks", `${FIXTURE}/tasks.jsonl`], ["g-0"]]) {
    const { code, stdout, stderr } = await cli(["replay", ...episode, "--store", store]);
    expect([code, stdout], stderr).toEqual([
      0,
      expect.stringMatching(/files not compared.*2 of 2 replies\nReward +1 /s),
    ]);
  }
});
