// A group's episodes share a baseline, so they must all have had the same chance.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { digestOf } from "../../../common/digest.js";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { COMMANDS } from "../../../src/settings/commands.js";
import { resolveConfig } from "../../../src/settings/resolve.js";
import { cli, eventually, exported, prepareRun } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { afterOneCall, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const SOLVE = replies(bash("touch done"));
const sizesOfGroups = (episodes) =>
  [...new Set(episodes.map(({ group_id }) => group_id))].map(
    (id) => episodes.filter(({ group_id }) => group_id === id).length,
  );

test("a run with another budget has groups of its own, and each of them resumes", async () => {
  const { args, store } = await prepareRun([task()], SOLVE);
  await cli(args);
  expect((await cli([...args, "-n", "2", "--max-turns", "5"])).stderr).toContain("had --max-turns 100");
  await cli([...args, "--token-budget", "900"]);
  expect(sizesOfGroups(await exported(store))).toEqual([1, 2, 1]);
  expect((await cli([...args, "-n", "2", "--max-turns", "5"])).stderr).toContain("Resuming: 2 episodes");
  expect((await cli(args)).stderr).toContain("Resuming: 1 episodes");
}, 300_000);

test("a run that states only its budgets keeps its id and resumes, and its other limits count from then on", async () => {
  const { args, store } = await prepareRun([task()], SOLVE);
  const flags = [...args, "--max-turns", "5", "--disk-mb", "100"];
  await cli(flags);
  const db = new Database(join(store, "ledger.db"));
  const { id, settings } = db.prepare("SELECT id, settings FROM runs").get();
  const pick = (...keys) => Object.fromEntries(keys.map((key) => [key, JSON.parse(settings)[key]]));
  const identity = pick("name", "model", "fingerprint", "agent", "sampling", "train_auxiliary");
  const budgets = pick("max_turns", "token_budget", "agent_timeout", "memory_mb", "context_length");
  expect(id).toBe(digestOf(identity).slice(0, 12));
  db.prepare("UPDATE runs SET settings = ?").run(JSON.stringify({ ...identity, ...budgets }));
  db.close();
  expect((await cli(flags)).stderr).toContain("Resuming: 1 episodes");
  expect((await cli([...flags, "--disk-mb", "200"])).stderr).toContain(`run ${id} had --disk-mb 100`);
}, 300_000);

test("each setting that can change a reward makes another run, and no other does", async () => {
  const { conditionsOf, findOrAddRun } = await import("../../../src/app/run-identity.js");
  const ledger = new Ledger(scratch(), "write");
  onTestFinished(() => ledger.close());
  const idWith = async (flags, context_length = 4096) =>
    findOrAddRun(ledger, {}, conditionsOf(await resolveConfig(COMMANDS.run, undefined, flags), { context_length }));
  const ids = [await idWith({}), await idWith({}, 8192)];
  const changes = {
    ...{ agent_timeout: 9, max_diff_mb: 1, memory_mb: 512, disk_mb: 9, max_processes: 99, cpus: 1, mount: scratch() },
    ...{ sandbox: "docker", sidecar_image: "a", docker_network: "a", kubernetes_open_network: true, cache_setup: true },
  };
  for (const [key, value] of Object.entries(changes)) ids.push(await idWith({ [key]: value }));
  expect(new Set(ids).size).toBe(ids.length);
  expect(await idWith({ concurrency: 1, retries: 9, setup_timeout: 9, sandbox_lease: 99, cache_mb: 9 })).toBe(ids[0]);
});

test("an edit of a mounted agent makes another run, and what its folder gathers through use does not", async () => {
  const { args, store } = await prepareRun([task()], () => "ok");
  const agent = scratch({ "act.sh": "true" });
  const flags = [...args, "--mount", `${agent}:/opt/agent`, "--agent-command", afterOneCall("sh /opt/agent/act.sh")];
  await cli(flags);
  writeFileSync(join(agent, "act.sh"), "touch done");
  expect((await cli(flags)).stderr).toContain("had other files in its agent's --mount");
  writeFileSync(join(agent, "run.log"), "Resuming");
  expect((await cli(flags)).stderr).toContain("Resuming: 1 episodes");
  const episodes = await exported(store);
  expect([episodes.map(({ reward }) => reward), sizesOfGroups(episodes)]).toEqual([
    [0, 1],
    [1, 1],
  ]);
}, 300_000);

test("runs that were stored without their agent's files keep their ids, and those files count from then on", async () => {
  const { findOrAddRun } = await import("../../../src/app/run-identity.js");
  const ledger = new Ledger(scratch(), "write");
  onTestFinished(() => ledger.close());
  const idsWith = (more) => [1, 2].map((max_turns) => findOrAddRun(ledger, {}, { max_turns, ...more }));
  const stored = idsWith({});
  expect(idsWith({ agent_files: "a" })).toEqual(stored);
  expect(new Set([...stored, ...idsWith({ agent_files: "b" })]).size).toBe(4);
  expect(idsWith({ agent_files: "a" })).toEqual(stored);
});

/** A service that was killed with one group finished, and the second of another's two episodes under way. */
async function halfDone(fields) {
  const service = await startService(["--concurrency", "1", "--setup-concurrency", "1"]);
  const { submit, counts, engine, store, stop } = service;
  await submit("finished");
  await eventually(async () => expect((await counts()).finished).toBe(1));
  engine.script(bash("touch done"), "Done.", { text: "held", hold: gate() });
  await submit("half", { n: 2, task_id: null, task: task(fields) });
  await eventually(async () => expect(await exported(store)).toHaveLength(2));
  await eventually(() => expect(engine.calls).toHaveLength(5));
  await stop("SIGKILL");
  return service;
}

test("a service that comes back with another time budget runs all of an unfinished group again", async () => {
  const { wait } = await (await halfDone()).start(["--agent-timeout", "100"]);
  expect((await wait("half")).episodes).toMatchObject(Array(2).fill({ attempt: 2, reward: 1 }));
  expect((await wait("finished")).episodes).toMatchObject([{ attempt: 1, advantage: 0 }]);
}, 300_000);

test("one that comes back with less than a task needs scores none of its group", async () => {
  const { wait } = await (await halfDone({ resources: { memory_mb: 2048 } })).start(["--memory-mb", "1024"]);
  const refused = { outcome: "setup_failed", reward: null, detail: expect.stringContaining("cannot run its task") };
  expect((await wait("half")).episodes).toMatchObject([refused, refused]);
}, 300_000);
