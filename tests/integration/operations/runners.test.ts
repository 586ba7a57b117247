// Real `serve --remote-runners` and `runner` processes, with local sandboxes and a scripted engine.

import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { cli, descendants, eventually, isAlive, startCli, startServe } from "../../support/cli.js";
import { gate, startEngine, trainedCalls } from "../../support/engine.js";
import { freePort } from "../../support/free-port.js";
import { admin, weightsOf } from "../../support/gateway.js";
import { bash, writeModel } from "../../support/model.js";
import { rolloutClient } from "../../support/rollouts.js";
import { replies, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";
import { storeFlags } from "../../support/stores.js";

const LEASE_S = 3;
const SOLVE = replies(bash("touch done"));
const isSecondCall = (prompt) => prompt.includes("touch done");
const hears = ({ printed }, text) => eventually(() => expect(printed.stderr).toContain(text));
const stop = (process, signal) => process.child.kill(signal) && process.ended;

/** Each episode takes two calls, and the engine holds the second until `hold` is opened. */
async function prepare({ shards = 0 } = {}) {
  const folder = scratch({ "tasks.jsonl": jsonl([task()]), "recipe.yaml": "tasks: tasks.jsonl\nretries: 0\n" });
  const [recipe, store, hold] = [join(folder, "recipe.yaml"), join(folder, "store"), gate()];
  const engine = await startEngine((prompt) => ({
    text: SOLVE(prompt),
    hold: isSecondCall(prompt) ? hold : undefined,
  }));
  const model = ["--model", writeModel(), "--engine", engine.url];
  const stores = Array.from({ length: shards }, () => scratch());
  const gateways = await Promise.all(stores.map((each) => startServe(["--gateway-only", ...model, "--store", each])));
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const client = rolloutClient(url);
  const killedAtEnd = (process) => {
    onTestFinished(() => void process.child.kill("SIGKILL"));
    return process;
  };
  const startRunner = (...flags) =>
    killedAtEnd(startCli(["runner", recipe, "--service", url, ...flags], { cwd: folder }));
  const metric = async (name) =>
    Number((await (await fetch(`${url}/metrics`, { headers: admin })).text()).split(`\n${name} `)[1]?.split("\n")[0]);

  return {
    ...{ ...client, engine, hold, gateways, startRunner, metric },
    async startService(...flags) {
      const own = ["--remote-runners", "--runner-lease", `${LEASE_S}`, "--store", store, "--port", `${port}`];
      const models = shards > 0 ? gateways.flatMap((each) => ["--gateway", each.url]) : model;
      return killedAtEnd(await startServe([recipe, ...own, ...models, ...flags]));
    },
    async joinRunner(...flags) {
      const before = await metric('rollcage_runners{state="working"}');
      const runner = startRunner(...flags);
      await eventually(async () => expect(await metric('rollcage_runners{state="working"}')).toBe(before + 1));
      return runner;
    },
    held: (count) =>
      eventually(() =>
        expect(engine.calls.filter(({ prompt }) => prompt.length > engine.calls[0].prompt.length)).toHaveLength(count),
      ),
    /** The outcomes of each episode's attempts, once the group has come whole, with each reply trained once. */
    async outcomes(id, n) {
      const { episodes } = await client.wait(id);
      expect(episodes.map(({ reward }) => reward)).toEqual(Array(n).fill(1));
      const rows = episodes.flatMap(({ trajectories }) => trajectories);
      expect(trainedCalls(rows, engine.calls)).toHaveLength(2 * n);
      await client.acknowledge(id);
      expect((await client.receive({ wait_s: 0 })).groups).toEqual([]);
      expect((await cli(["audit", ...storeFlags(store, ...stores)])).stdout).toContain("Audit passed");
      const ledger = new Ledger(store, "read");
      onTestFinished(() => ledger.close());
      const outcomesOf = ({ episodeId, attempt: last }) =>
        Array.from({ length: last }, (_, at) => ledger.attempt({ episodeId, attempt: at + 1 }).outcome).join();
      return ledger.lastAttempts(id, n).map(outcomesOf).sort();
    },
  };
}

const RESUMED = "runner_lost,completed";
const allGone = (pids) => eventually(() => expect(pids.filter(isAlive)).toEqual([]));

test("a killed runner's attempts resume on another, from where they were, and take none of the retries", async () => {
  const fleet = await prepare({ shards: 2 });
  const service = await fleet.startService();
  const [lost] = [await fleet.joinRunner(), await fleet.joinRunner()];
  await fleet.submit("g", { n: 4 });
  await fleet.held(4);
  expect(await fleet.metric("rollcage_leases")).toBe(4);
  const sandboxes = descendants(lost.child.pid);
  await stop(lost, "SIGKILL");
  await hears(service, "so its 2 attempts go to others");
  fleet.hold.open();
  expect(await fleet.outcomes("g", 4)).toEqual(["completed", "completed", RESUMED, RESUMED]);
  expect(fleet.engine.calls.filter(({ prompt }) => prompt.length === fleet.engine.calls[0].prompt.length)).toHaveLength(
    4,
  );
  expect([await fleet.metric("rollcage_leases"), await fleet.metric("rollcage_runners_lost_total")]).toEqual([0, 1]);
  await allGone(sandboxes);
});

test("a runner that wakes after its lease can add nothing, ends its sandboxes, and joins again", async () => {
  const fleet = await prepare();
  const service = await fleet.startService();
  const zombie = await fleet.joinRunner();
  await fleet.submit("g", { n: 2 });
  await fleet.held(2);
  const sandboxes = descendants(zombie.child.pid);
  zombie.child.kill("SIGSTOP");
  await hears(service, "so its 2 attempts go to others");
  // Their sessions are closed before any other runner has come.
  await eventually(() => expect(fleet.engine.calls.filter(({ dropped }) => dropped)).toHaveLength(2));
  const other = await fleet.joinRunner();
  await fleet.held(4);
  zombie.child.kill("SIGCONT");
  await hears(zombie, "is lost, and 2 attempts with it");
  await allGone(sandboxes);
  fleet.hold.open();
  expect(await fleet.outcomes("g", 2)).toEqual([RESUMED, RESUMED]);
  expect(fleet.engine.calls).toHaveLength(6);

  expect((await stop(other, "SIGTERM")).code).toBe(0);
  await fleet.submit("next", { n: 1 });
  expect(await fleet.outcomes("next", 1)).toEqual(["completed"]);
});

test.each([
  ["SIGKILL", RESUMED],
  ["SIGINT", "cancelled,completed"],
])("a runner waits for its service, and outlives its %s and restart", async (signal, outcomes) => {
  const fleet = await prepare({ shards: 1 });
  const runner = fleet.startRunner("--metrics-port", "0");
  await hears(runner, "Waiting for the service at");
  const [, own] = runner.printed.stderr.match(/Metrics are at (\S+)\/metrics/);
  expect((await fetch(`${own}/health`)).status).toBe(503);
  const service = await fleet.startService();
  await fleet.submit("g", { n: 2 });
  await fleet.held(2);
  expect(await (await fetch(`${own}/metrics`, { headers: admin })).text()).toContain('occupancy{stage="agent"} 2');
  const sandboxes = descendants(runner.child.pid);
  await stop(service, signal);
  expect((await fetch(`${own}/health`)).status).toBe(200);
  await fleet.startService();
  await allGone(sandboxes);
  fleet.hold.open();
  expect(await fleet.outcomes("g", 2)).toEqual([outcomes, outcomes]);
});

test("a service that is held up for longer than a lease loses no attempt, and no model call waits for it", async () => {
  const fleet = await prepare({ shards: 1 });
  const service = await fleet.startService();
  const runner = await fleet.joinRunner();
  await fleet.submit("g", { n: 2 });
  await fleet.held(2);
  const sandboxes = descendants(runner.child.pid);
  service.child.kill("SIGSTOP");
  fleet.hold.open();
  await Promise.all([allGone(sandboxes), sleep(2000 * LEASE_S)]);
  service.child.kill("SIGCONT");
  expect(await fleet.outcomes("g", 2)).toEqual(["completed", "completed"]);
});

test("a runner that drains takes no more, ends what it has in time, and hands back the rest at once", async () => {
  const fleet = await prepare();
  await fleet.startService("--runner-lease", "600");
  const patient = await fleet.joinRunner("--drain-timeout", "600");
  const hasty = await fleet.joinRunner("--drain-timeout", "0.5");
  await fleet.submit("g", { n: 2 });
  await fleet.held(2);
  patient.child.kill("SIGTERM");
  await eventually(async () => expect(await fleet.metric('rollcage_runners{state="draining"}')).toBe(1));
  expect((await stop(hasty, "SIGTERM")).code).toBe(0);
  fleet.hold.open();
  expect((await patient.ended).code).toBe(0);
  expect(await fleet.counts()).toMatchObject({ running: 1 });
  await fleet.joinRunner();
  expect(await fleet.outcomes("g", 2)).toEqual(["completed", RESUMED]);
});

test("a cancel returns once the runner has ended the sandboxes, and a service drains with runners attached", async () => {
  const fleet = await prepare();
  const service = await fleet.startService("--drain-timeout", "600");
  const runner = await fleet.joinRunner();
  await fleet.submit("g", { n: 2 });
  await fleet.held(2);
  const sandboxes = descendants(runner.child.pid);
  expect(sandboxes).not.toEqual([]);
  await fleet.cancel("g");
  expect(sandboxes.filter(isAlive)).toEqual([]);
  expect((await stop(service, "SIGTERM")).code).toBe(0);
});

test("an attempt whose shard has missed an update gets no reward from its runner's result", async () => {
  const fleet = await prepare({ shards: 2 });
  const [first, second] = fleet.gateways.map(({ url }) => weightsOf(url));
  await Promise.all([first.resume(1), second.resume(1)]);
  const service = await fleet.startService("--retries", "1", "--gateway-timeout", "2");
  await fleet.joinRunner();
  await fleet.submit("g", { n: 2 });
  await fleet.held(2);
  await first.resume(2);
  await hears(service, "gets no new sessions");
  fleet.hold.open();
  expect(await fleet.outcomes("g", 2)).toEqual(["completed", "gateway_failed,completed"]);
});

test("a reply that breaks a Python grader gets its lowest reward on a runner that has graded nothing", async () => {
  const grader =
    'def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n    return {"wrong": -1}[solution_str]\n';
  const tasks = ["wrong", "broken"].map((id) => task({ id, prompt: `Say ${id}.`, grader: { kind: "module" } }));
  const folder = scratch({ "grade.py": grader, "tasks.jsonl": jsonl(tasks) });
  const shared = ["--tasks", join(folder, "tasks.jsonl"), "--grader-module", join(folder, "grade.py")];
  const engine = await startEngine((prompt) => (prompt.includes("Say wrong.") ? "wrong" : "broken"));
  const model = ["--model", writeModel(), "--engine", engine.url, "--store", scratch()];
  const flags = [...shared, "--grader-env", "LEVEL"];
  const { url } = await startServe(["--remote-runners", ...flags, ...model], { env: { LEVEL: "strict" } });
  const startRunner = (LEVEL) => startCli(["runner", ...flags, "--service", url], { env: { LEVEL } });
  const [unlike, { submit, wait }] = [startRunner("lenient"), rolloutClient(url)];
  for (const { id } of tasks) {
    const runner = startRunner("strict");
    await submit(id, { task_id: id });
    expect((await wait(id)).episodes).toMatchObject([{ reward: -1 }]);
    await stop(runner, "SIGTERM");
  }
  const { code, stderr } = await unlike.ended;
  expect([code, stderr.includes("the digest of LEVEL is"), stderr.includes("strict")]).toEqual([2, true, false]);
});

test("a service for runners waits for its first gateway, and exits when all have another window", async () => {
  const [port, engine] = [await freePort(), await startEngine()];
  const gateway = ["--gateway", `http://127.0.0.1:${port}`, "--gateway-timeout", "1"];
  const service = startCli(["serve", "--remote-runners", ...gateway, "--port", "0", "--store", scratch()]);
  await hears(service, "Waiting for a gateway");
  const flags = ["--model", writeModel(), "--engine", engine.url, "--store", scratch(), "--port", `${port}`];
  const old = await startServe(flags);
  await hears(service, "Serving on");
  await stop(old, "SIGKILL");
  await startServe([...flags, "--context-length", "4096"]);
  expect(await service.ended).toMatchObject({ code: 1, stderr: expect.stringContaining("another model or window") });
});

test("a runner is refused with the cause, if its settings or its key differ, or the server takes none", async () => {
  const fleet = await prepare({ shards: 1 });
  const service = await fleet.startService();
  const refusal = async ({ ended }) => {
    const { code, stderr } = await ended;
    expect(code).toBe(2);
    return stderr;
  };
  const unlike = await refusal(
    fleet.startRunner("--agent-command", "true", "--memory-mb", "512", "--tool", "bash", "--setup-timeout", "5"),
  );
  for (const cause of [
    "agent is ",
    "memory_mb is 512 on the runner and 4096 on the service",
    'tools is ["bash"]',
    "setup_timeout is 5",
  ])
    expect(unlike).toContain(cause);
  await hears(service, "is refused, since agent is");
  expect(await refusal(fleet.startRunner("--service", fleet.gateways[0].url))).toContain("--remote-runners");
  const env = { ROLLCAGE_ADMIN_KEY: "another-key-that-is-long-enough" };
  expect(await refusal(startCli(["runner", "--service", service.url], { env }))).toContain("needs the admin key");
  expect(await refusal(startCli(["runner"]))).toContain("--service is needed");
});
