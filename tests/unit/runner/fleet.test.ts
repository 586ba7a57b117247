// The service's scheduler, ledger and fleet. The tests speak for the runners, and a list stands in for the gateway.
import { setMaxListeners } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as settle } from "node:timers/promises";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { fired } from "../../../common/async.js";
import { Fleet } from "../../../runner/fleet/fleet.js";
import { leasedAttempts } from "../../../runner/fleet/leased-attempts.js";
import { LeaseId } from "../../../runner/fleet/leaseholder.js";
import { endingSchema, unplayed } from "../../../runner/fleet/protocol.js";
import { ServiceRefusal } from "../../../runner/fleet/service-client.js";
import { Shift } from "../../../runner/fleet/shift.js";
import { singleGateway } from "../../../runner/gateways/gateways.js";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { CreationRefused } from "../../../runner/sandbox/remote/backend.js";
import { remoteKind } from "../../../runner/sandbox/remote/kind.js";
import { Scheduler } from "../../../runner/schedule/scheduler.js";
import { Stages } from "../../../runner/schedule/stages.js";
import { logged } from "../../support/log.js";
import { scratch } from "../../support/scratch.js";

const LEASE_MS = 12_000;
const never = new AbortController().signal;
setMaxListeners(0, never);
const SOLVED = { ...unplayed("cancelled", ""), score: { outcome: "completed", reward: 1, detail: "" } };
const NO_SANDBOX = unplayed("setup_failed", "the daemon is down");

beforeEach(() => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "setTimeout", "clearTimeout", "performance"] });
  logged("info");
});
afterEach(() => void vi.useRealTimers());

function setUp(store = scratch(), retries = 0) {
  const ledger = new Ledger(store, "write");
  ledger.addRun("run", {});
  const fleet = new Fleet({ store, terms: { agent: "a" }, welcome: { lease_s: LEASE_MS / 1000 } });
  const [rewards, ended, running, living] = [[], [], [], new Set()];
  const cancel = new AbortController();
  setMaxListeners(0, cancel.signal);
  const gateway = {
    id: "g",
    createSession: async ({ metadata }) => ({ session_id: `${metadata.episode_id}/${metadata.attempt}` }),
    postReward: async ({ session_id }, { reward }) => void rewards.push([session_id, reward]),
    end: async (session_id) => ({ session_id, rows: 0, oldest_resumes: null }),
  };
  const scheduler = new Scheduler({
    ...{ ledger, retries, resumes: false, draining: never, gateways: singleGateway(gateway), stages: fleet.seats },
    executor: { run: leasedAttempts({ agent: { callRules: [] } }), usesService: () => false },
    onAttempt: ({ id }, { outcome }, willRetry) => ended.push([id, outcome, willRetry]),
  });
  async function close() {
    fleet.close();
    cancel.abort();
    await Promise.all(running);
    ledger.close();
  }
  onTestFinished(close);

  function addRunner(runner, { host = "here", ...limits } = {}) {
    fleet.join({ runner, host, pid: 1, terms: { agent: "a" }, limits: { setup: 1, agent: 8, grading: 1, ...limits } });
    let after = 0;
    const own = {
      renew: () => void fleet.renew({ runner, after }, never),
      /** The orders that it has not had. */
      async orders() {
        await settle();
        const reply = fleet.renew({ runner, after }, never);
        // A second renewal ends the wait of the first.
        own.renew();
        const { orders } = JSON.parse(await reply);
        after = orders.at(-1)?.number ?? after;
        return orders;
      },
      report: (news) =>
        fleet.report({ runner, state: "working", stages: [], replies: [], reaps: [], lessons: [], ...news }),
      start: ({ number }) => own.report({ stages: [{ attempt: number, stage: "agent" }] }),
      end: ({ number }, played = SOLVED) => fleet.end({ runner, attempt: number, played }),
      die: () => living.delete(own),
      leave: () => own.die() && own.report({ state: "gone" }),
    };
    living.add(own);
    own.renew();
    return own;
  }

  return {
    ...{ fleet, store, rewards, ended, addRunner, close },
    run: (id, n, priority = 0) =>
      running.push(scheduler.run([{ id, runId: "run", task: { id }, n, priority, limits: {} }], cancel.signal)),
    /** The runners that have not died go on renewing. */
    async pass(ms) {
      for (let left = ms; left > 0; left -= 1000) {
        for (const runner of living) runner.renew();
        vi.advanceTimersByTime(1000);
        await settle();
      }
    },
  };
}

const sessionsIn = (orders) => orders.flatMap(({ session_id }) => session_id ?? []);
const ownersIn = (orders) => orders.flatMap(({ owner }) => owner ?? []);

test("work that came before any runner is given out by priority, as places in setup free", async () => {
  const { run, addRunner } = setUp();
  run("late", 2, -2);
  run("early", 3, -1);
  await settle();
  const runner = addRunner("a", { setup: 2 });
  const first = await runner.orders();
  expect(sessionsIn(first)).toEqual(["early-0/1", "early-1/1"]);
  run("eval", 1, 5);
  expect(await runner.orders()).toEqual([]);
  // The second report is a repeat, and frees no second place.
  runner.start(first[0]);
  runner.start(first[0]);
  expect(sessionsIn(await runner.orders())).toEqual(["eval-0/1"]);
  expect(sessionsIn(await addRunner("b", { setup: 8 }).orders())).toEqual(["early-2/1", "late-0/1", "late-1/1"]);
});

test("an attempt waits for a runner with an agent's place, and not on a full one, unless there are too few", async () => {
  const { run, addRunner } = setUp();
  const [full, roomy] = [addRunner("a", { agent: 1 }), addRunner("b", { agent: 2 })];
  run("g", 3);
  full.start((await full.orders())[0]);
  expect([await full.orders(), sessionsIn(await roomy.orders())]).toEqual([[], ["g-1/1"]]);
  run("more", 1);
  expect(sessionsIn(await full.orders())).toEqual(["g-2/1"]);
});

test("an order comes again until it is named, and of two endings the first stands", async () => {
  const { run, addRunner, fleet, rewards } = setUp();
  const runner = addRunner("a");
  run("g", 1);
  await settle();
  const unheard = JSON.parse(await fleet.renew({ runner: "a", after: 0 }, never)).orders;
  const orders = await runner.orders();
  expect([orders, await runner.orders()]).toEqual([unheard, []]);
  runner.end(orders[0]);
  runner.end(orders[0], { ...SOLVED, score: { ...SOLVED.score, reward: 0 } });
  await settle();
  expect(rewards).toEqual([["g-0/1", 1]]);
});

test("once a lease has run out, its attempt goes to another, and nothing that its runner says counts", async () => {
  const { run, addRunner, pass, rewards } = setUp();
  const lost = addRunner("a");
  run("g", 1);
  const [order] = await lost.orders();
  const other = addRunner("b");
  lost.die();
  await pass(LEASE_MS);
  expect(rewards).toEqual([]);
  await pass(1000);
  for (const late of [() => lost.end(order), () => lost.start(order), lost.renew, () => addRunner("a")])
    expect(late).toThrow("this runner has no lease");
  other.end((await other.orders()).find(({ kind }) => kind === "play"));
  await settle();
  expect(rewards).toEqual([
    ["g-0/1", null],
    ["g-0/2", 1],
  ]);
});

test("lost runners take no retries and pause nothing, until one episode has outlived five that gave no notice", async () => {
  const { run, addRunner, pass, ended } = setUp();
  run("g", 30);
  for (const name of "ABabcdef") {
    const runner = addRunner(name, { setup: 30, agent: 30 });
    expect(sessionsIn(await runner.orders())).toHaveLength(30);
    if ("AB".includes(name)) runner.leave();
    else runner.die();
    await pass(LEASE_MS + 1000);
  }
  const retried = ended.filter(([id]) => id === "g-0").map(([, outcome, willRetry]) => `${outcome} ${willRetry}`);
  expect(retried).toEqual([...Array(7).fill("runner_lost true"), "runner_lost false"]);
});

test.each([
  ["start no sandbox", NO_SANDBOX],
  ["reach no gateway", unplayed("gateway_failed", "no route")],
  ["grade nothing", unplayed("grader_failed", "HTTP 401")],
])("a runner that can %s rests, gets no episode twice, and is tried again", async (_, failure) => {
  const { run, addRunner, pass, ended, fleet } = setUp(scratch(), 1);
  const [broken, well] = [addRunner("a", { setup: 3 }), addRunner("b")];
  for (const id of "pqrstuvw") run(id, 1);
  const given = await broken.orders();
  for (const order of given) broken.end(order, failure);
  expect([given.length, await broken.orders(), fleet.status().runners.resting]).toEqual([3, [], 1]);
  await pass(11_000);
  const trial = await broken.orders();
  expect([sessionsIn(trial), (await well.orders()).length]).toEqual([["t-0/1"], 1]);
  expect(ended.map(([, , willRetry]) => willRetry)).toEqual([true, true, true]);
  broken.end(trial[0]);
  expect(sessionsIn(await broken.orders())).toEqual(["u-0/1", "v-0/1", "w-0/1"]);
});

test("a broken task rests no runner, and gets no further attempts", async () => {
  const { run, addRunner, ended, fleet } = setUp();
  const [runner] = [addRunner("a", { setup: 8, agent: 1000 }), addRunner("b")];
  run("g", 6);
  for (const order of await runner.orders()) runner.end(order, NO_SANDBOX);
  await settle();
  expect([ended.map(([, , willRetry]) => willRetry), fleet.status().runners.resting]).toEqual([
    Array(5).fill(false),
    0,
  ]);
});

test("a module's lowest reward and a reply that it copes with reach every runner, a new one before its first attempt", async () => {
  const { run, addRunner } = setUp();
  const [first, second] = [addRunner("a"), addRunner("b")];
  const lesson = { module: null, lowest: -1, reply: "wrong" };
  first.report({ lessons: [lesson] });
  second.report({ lessons: [{ module: null, lowest: 0, reply: "right" }] });
  expect(await second.orders()).toEqual([{ number: 1, kind: "learn", lessons: [lesson] }]);
  run("g", 3);
  await settle();
  expect(await addRunner("c").orders()).toMatchObject([{ lessons: [lesson] }, { kind: "play" }]);
});

test("a reap that has failed goes to another runner", async () => {
  const { addRunner, pass } = setUp();
  const [lost, unable, able] = [addRunner("lost"), addRunner("a"), addRunner("b")];
  lost.die();
  await pass(LEASE_MS + 1000);
  expect(ownersIn(await unable.orders())).toEqual(["lost"]);
  unable.report({ reaps: [{ owner: "lost", worked: false }] });
  await pass(1000);
  expect([await unable.orders(), ownersIn(await able.orders())]).toEqual([[], ["lost"]]);
});

test("with no other runner to do better, a sandbox that will not start is the episode's failure", async () => {
  const { run, addRunner, ended } = setUp();
  const runner = addRunner("a");
  run("g", 1);
  runner.end((await runner.orders())[0], NO_SANDBOX);
  await settle();
  expect(ended).toEqual([["g-0", "setup_failed", false]]);
});

test("a lost runner's sandboxes are reaped by another, again on its own machine, and after a restart", async () => {
  const { addRunner, pass, close, store } = setUp();
  const [lost, first] = [addRunner("lost", { host: "one" }), addRunner("first", { host: "two" })];
  addRunner("left", { host: "two" }).leave();
  lost.die();
  await pass(LEASE_MS + 1000);
  expect(ownersIn(await first.orders())).toEqual(["lost"]);
  first.report({ reaps: [{ owner: "lost", worked: true }] });
  await pass(2000);
  expect(await first.orders()).toEqual([]);
  await close();

  const next = setUp(store);
  const [far, near] = [next.addRunner("far", { host: "three" }), next.addRunner("near", { host: "one" })];
  expect([ownersIn(await far.orders()), ownersIn(await near.orders())]).toEqual([["first"], ["lost"]]);
  far.leave();
  await next.pass(1000);
  expect(ownersIn(await near.orders())).toEqual(["first"]);
});

test("a damaged list of runners is named", () => {
  const store = scratch();
  writeFileSync(join(store, "runners.json"), "{");
  expect(() => new Fleet({ store })).toThrow("runners.json is damaged");
});

test("an ending keeps a grader's facts, and an agent's result with any key", () => {
  const played = { ...SOLVED, agentResult: JSON.parse('{"__proto__": 1}') };
  played.score = { ...played.score, parts: { style: 0.5 }, info: { passed: ["a"] }, no_diff: "too large" };
  const read = endingSchema.parse({ runner: "0123abcd", attempt: 1, played }).played;
  expect(JSON.stringify(read)).toBe(JSON.stringify(played));
});

describe("a runner", () => {
  /** Its service gives one attempt, and then answers no renewal. */
  function startShift({ play, leaseS = 1, ...own }) {
    const orders = [[{ kind: "play", number: 1, priority: 0 }]];
    const service = {
      renew: async (_, { signal }) => orders.shift() ?? fired(signal).then(() => Promise.reject(signal.reason)),
      report: async () => undefined,
      end: async () => undefined,
      ...own,
    };
    const stages = new Stages({ setup: 1, agent: 1, grading: 1 });
    return new Shift({
      id: "a",
      leaseS,
      service,
      stages,
      draining: never,
      cancel: never,
      play,
      lessons: () => [],
    }).work();
  }

  test("ends its sandboxes when the service has been silent for ten leases, and not before", async () => {
    let stop: AbortSignal;
    const working = startShift({
      play(_, { cancel }) {
        stop = cancel;
        return fired(cancel).then(() => Promise.reject(cancel.reason));
      },
    });
    await vi.advanceTimersByTimeAsync(9500);
    expect(stop.aborted).toBe(false);
    await vi.advanceTimersByTimeAsync(1000);
    await working;
    expect(stop.aborted).toBe(true);
  });

  test("sends less and less of a result that never arrives while renewals do, and never another reward", async () => {
    const orders = [[{ kind: "play", number: 1, priority: 0 }]];
    const renew = async () => orders.shift() ?? settle([]);
    const sent = new Set();
    async function end({ played: { score, logs } }) {
      sent.add([score.reward, score.detail, logs.agent].join());
      throw new Error("HTTP 502");
    }
    const result = { ...SOLVED, outcome: "completed", reward: 0, detail: "wrong", logs: { agent: "long" } };
    await startShift({ renew, end, leaseS: 0.01, play: async () => result });
    expect([...sent]).toEqual(["0,wrong,long", "0,wrong,", "0,the rest of its result did not reach the service,"]);
  });

  test("keeps its lease with reports, and goes on waiting, while a large order is still coming", async () => {
    const [report, silences] = [vi.fn(async () => undefined), []];
    const renew = (_, silence) =>
      silences.push(silence) && fired(silence.signal).then(() => Promise.reject(new Error()));
    const working = startShift({ renew, report });
    for (let chunks = 0; chunks < 8; chunks++) {
      await vi.advanceTimersByTimeAsync(400);
      silences[0].heard();
    }
    expect([silences[0].signal.aborted, report.mock.calls.length > 8]).toEqual([false, true]);
    await vi.advanceTimersByTimeAsync(11_000);
    await working;
  });

  test("sends a result again until it arrives, and keeps the reward of one that is too large", async () => {
    const end = vi
      .fn()
      .mockRejectedValueOnce(new Error("cut"))
      .mockRejectedValueOnce(new ServiceRefusal("request_too_large", "too large"));
    const working = startShift({ end, play: async () => ({ ...SOLVED, ...SOLVED.score, work: { changes: [] } }) });
    await vi.waitFor(() => expect(end).toHaveBeenCalledTimes(3));
    const sent = end.mock.calls.map(([{ played }]) => [played.score.reward, played.work.changes, played.score.no_diff]);
    expect(sent).toEqual([...Array(2).fill([1, [], undefined]), [1, null, "the service refused it: too large"]]);
    await vi.advanceTimersByTimeAsync(11_000);
    await working;
  });
});

test("a remote sandbox bears the lease that it was made under, and only the owner that is named is reaped", async () => {
  const backend = { create: vi.fn().mockRejectedValue(new CreationRefused("no")), reap: vi.fn() };
  const id = new LeaseId();
  const kind = remoteKind({ connect: async () => backend });
  const provider = await (await kind.prepare({ mount: [] }, { owner: () => id.value })).open([], undefined);
  const first = id.value;
  id.replace();
  await expect(provider.start({ workdir: "/w", image: "i" }, never)).rejects.toThrow("no");
  await provider.reap(first);
  expect([backend.create.mock.calls[0][0].owner, backend.reap.mock.calls]).toEqual([id.value, [[first]]]);
  expect(id.value).not.toBe(first);
});
