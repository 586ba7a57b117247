// Real `serve --gateway-only` processes, each on a scripted engine of its own.
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { cli, eventually, exported, startCli, startServe } from "../../support/cli.js";
import { gate, startEngine, trainedCalls } from "../../support/engine.js";
import { weightsOf } from "../../support/gateway.js";
import { bash, textOf, writeModel } from "../../support/model.js";
import { rolloutClient } from "../../support/rollouts.js";
import { replies, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";
import { storeFlags } from "../../support/stores.js";

const SOLVE = replies(bash("touch done"));

async function startCluster(policyOfSecond = SOLVE, { secondSharesStore = false } = {}) {
  const [model, folder] = [writeModel(), scratch({ "tasks.jsonl": jsonl([task()]) })];
  async function startShard(engine, store = scratch(), port = "0", more = []) {
    const flags = ["--gateway-only", "--model", model, "--engine", engine.url, "--store", store, "--port", port];
    const server = await startServe([...flags, ...more]);
    onTestFinished(() => void server.child.kill("SIGKILL"));
    const kill = () => server.child.kill("SIGKILL") && server.ended;
    const restart = (...other) => startShard(engine, store, new URL(server.url).port, other);
    return { ...server, ...weightsOf(server.url), engine, store, kill, restart };
  }
  const store = join(folder, "store");
  const shards = await Promise.all([
    startShard(await startEngine(SOLVE)),
    startShard(await startEngine(policyOfSecond), secondSharesStore ? store : undefined),
  ]);
  const gateways = shards.flatMap(({ url }) => ["--gateway", url]);
  return { shards, store, flags: ["--tasks", join(folder, "tasks.jsonl"), "--store", store, ...gateways] };
}

const hears = ({ printed }, text) => eventually(() => expect(printed.stderr).toContain(text));

/** The second shard misses an update, and comes back into use with the next. */
async function serveWithSecondOneShort(first, second, flags) {
  await Promise.all([first.resume(1), second.resume(1)]);
  const service = await startServe(flags);
  await first.resume(2);
  await hears(service, `${second.url} gets no new sessions`);
  await Promise.all([first.resume(3), second.resume(3)]);
  await hears(service, `${second.url} is in use again`);
  return service;
}

test.each(["SIGKILL", "SIGSTOP"])("%s of a shard in mid-run costs only the episode that it held", async (signal) => {
  const { shards, store, flags } = await startCluster();
  const [kept, lost] = shards;
  lost.engine.script({ text: "held", hold: gate() });
  const limits = ["--concurrency", "2", "--setup-concurrency", "1", "--retries", "1", "--gateway-timeout", "2"];
  const run = startCli(["run", ...flags, "-n", "5", ...limits]);
  await eventually(() => expect(lost.engine.calls).toHaveLength(1));
  lost.child.kill(signal);
  const { code, stderr } = await run.ended;
  expect(code, stderr).toBe(0);
  expect(stderr).toContain(`the gateway at ${lost.url} gets no new sessions`);

  const stores = [store, kept.store, lost.store];
  const episodes = await exported(store, ...storeFlags(kept.store, lost.store));
  expect(episodes.map(({ reward }) => reward)).toEqual([1, 1, 1, 1, 1]);
  // The first episode can have ended, and left its place to one more on the lost shard.
  expect(episodes.filter(({ attempt }) => attempt > 1).length).toBeOneOf([1, 2]);
  const rows = episodes.flatMap(({ trajectories }) => trajectories);
  expect(trainedCalls(rows, kept.engine.calls)).toHaveLength(10);
  expect((await cli(["audit", ...storeFlags(...stores)])).stdout).toContain("Audit passed: 5 episodes");
});

test("a shard whose engine fails is rested, and its episodes succeed on another", async () => {
  const { shards, flags } = await startCluster(() => ({ status: 400 }));
  const oneAtATime = ["--concurrency", "1", "--setup-concurrency", "1", "--grading-concurrency", "1"];
  const { code, stderr } = await cli(["run", ...flags, "-n", "9", "--retries", "1", ...oneAtATime]);
  expect(code, stderr).toBe(0);
  expect(shards[0].engine.calls).toHaveLength(18);
  expect(stderr.match(/trying again/g).length).toBeLessThanOrEqual(4);
});

test("a shard is used again only with the run's model and the latest weights, also after the service restarts", async () => {
  const { shards, flags } = await startCluster();
  let [first, second] = shards;
  await Promise.all([first.resume(1), second.resume(1)]);
  const start = () => startServe([...flags, "-n", "2", "--retries", "0", "--gateway-timeout", "20"]);
  let service = await start();
  async function play(id) {
    const [{ submit, wait }, before] = [rolloutClient(service.url), second.engine.calls.length];
    await submit(id);
    const { episodes } = await wait(id);
    const versions = episodes.map(({ trajectories }) => trajectories[0]?.min_version);
    return { versions, onSecond: (second.engine.calls.length - before) / 2 };
  }
  expect(await play("early")).toEqual({ versions: [1, 1], onSecond: 1 });

  await second.kill();
  second = await second.restart("--reasoning-history", "template");
  await hears(service, `${second.url} gets no new sessions`);
  expect(await play("other model")).toEqual({ versions: [1, 1], onSecond: 0 });

  await second.kill();
  second = await second.restart();
  await second.resume(1);
  await hears(service, `${second.url} is in use again`);
  await second.kill();
  await first.resume(2);
  expect(await play("down")).toEqual({ versions: [2, 2], onSecond: 0 });

  await (service.child.kill("SIGKILL") && service.ended);
  await first.kill();
  second = await second.restart();
  service = await start();
  await hears(service, "it has the version 1, and the latest is 2");
  first = await first.restart();
  expect(await play("behind")).toEqual({ versions: [2, 2], onSecond: 0 });

  await Promise.all([first.resume(3), second.resume(3)]);
  await hears(service, `${second.url} is in use again`);
  expect(await play("caught up")).toEqual({ versions: [3, 3], onSecond: 1 });
  const staleness = async (id) => (await rolloutClient(service.url).wait(id)).episodes.map((each) => each.staleness);
  expect([await staleness("early"), await staleness("caught up")]).toEqual([
    [2, 2],
    [0, 0],
  ]);
}, 240_000);

test("a shard that missed an update gives episodes their true age, also from the service's own folder", async () => {
  const { shards, flags } = await startCluster(SOLVE, { secondSharesStore: true });
  const [first, second] = shards;
  const service = await serveWithSecondOneShort(first, second, [...flags, "-n", "2", "--retries", "0"]);
  const { submit, wait } = rolloutClient(service.url);
  await submit("g");
  expect((await wait("g")).episodes).toMatchObject([{ staleness: 0 }, { staleness: 0 }]);
  expect(second.engine.calls).toHaveLength(2);
}, 120_000);

test("shards with different windows are refused, since a group's episodes would not have the same room", async () => {
  const { shards, flags } = await startCluster();
  await shards[1].kill();
  await shards[1].restart("--context-length", "9000");
  expect(await cli(["run", ...flags])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("one --context-length"),
  });
});

/** A group of two on the version 1, whose second episode is held in the second shard's engine. */
async function holdSecond(timeoutS) {
  const { shards, flags } = await startCluster();
  const [first, second] = shards;
  await Promise.all([first.resume(1), second.resume(1)]);
  const held = gate();
  second.engine.script({ text: bash("touch done"), hold: held });
  const service = await startServe([...flags, "-n", "2", "--retries", "0", "--gateway-timeout", timeoutS]);
  const { submit, wait } = rolloutClient(service.url);
  await submit("g");
  await eventually(() => expect(second.engine.calls).toHaveLength(1));
  return { first, second, service, held, episodes: async () => (await wait("g")).episodes };
}

const SECOND_IS_VOID = [
  { reward: 1 },
  { outcome: "gateway_failed", detail: expect.stringContaining("missed a weight update"), trajectories: [] },
];

test("an episode that ends on a shard which missed an update meanwhile gets no reward", async () => {
  const { first, second, held, episodes } = await holdSecond("5");
  await first.resume(2);
  held.open();
  expect(await episodes()).toMatchObject(SECOND_IS_VOID);
  // The shard's store can be exported with no runner's beside it.
  const { stdout } = await cli(["export", "--store", second.store]);
  expect(stdout).not.toContain('"reward":1');
});

test("nor does one whose shard hung through an update, however soon that could catch up", async () => {
  const { first, second, service, episodes } = await holdSecond("600");
  second.child.kill("SIGSTOP");
  await hears(service, `${second.url} gets no new sessions`);
  await first.resume(2);
  expect(await episodes()).toMatchObject(SECOND_IS_VOID);
});

/** The second shard, whose count of resumes is one short, answers an episode's first call, and holds its next. */
async function holdSecondReply(group) {
  const { shards, store, flags } = await startCluster();
  const [first, second] = shards;
  const service = await serveWithSecondOneShort(first, second, [...flags, "--retries", "1", "--gateway-timeout", "3"]);
  const { submit, wait } = rolloutClient(service.url);
  const play = (id) => submit(id, { n: 1 }).then(() => wait(id));
  await play("so that the second is next");
  const held = gate();
  second.engine.script(bash("touch done"), { text: "Sampled by the new weights.", hold: held });
  await submit("g", { n: 1, ...group });
  await eventually(() => expect(second.engine.calls).toHaveLength(2));
  await play("so that the runner looks at the shards");
  first.engine.calls.length = 0;
  const audit = () => cli(["audit", ...storeFlags(store, first.store, second.store)]);
  return { first, second, held, audit, episode: async () => (await wait("g")).episodes[0] };
}

test.each([
  ["is resumed up to the update", 1, { staleness: 1, versions: [3, 4], sampledAgain: 1 }],
  ["starts afresh if that is too stale", 0, { staleness: 0, versions: [4, 4], sampledAgain: 2 }],
])(
  "an episode whose shard sampled on through an update %s",
  async (_, limit, { staleness, versions, sampledAgain }) => {
    const { first, second, held, audit, episode } = await holdSecondReply({ max_staleness: limit });
    await first.resume(4);
    held.open();
    const [min_version, max_version] = versions;
    const got = await episode();
    expect(got).toMatchObject({ attempt: 2, reward: 1, staleness, trajectories: [{ min_version, max_version }] });
    expect([first.engine.calls.length, second.engine.calls.length]).toEqual([sampledAgain, 2]);
    expect(textOf(got.trajectories[0].response_ids)).not.toContain("new weights");
    expect((await audit()).stdout).toContain("Audit passed");
  },
  120_000,
);
