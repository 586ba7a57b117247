// The scheduler alone. Its executor stands in for attempts, and holds each in grading until the test ends it.
import { getEventListeners } from "node:events";
import { setImmediate as settle } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { orAborted } from "../../../common/async.js";
import { singleGateway } from "../../../runner/gateways/gateways.js";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { inPool } from "../../../runner/schedule/pool.js";
import { Scheduler } from "../../../runner/schedule/scheduler.js";
import { Stages } from "../../../runner/schedule/stages.js";
import { scratch } from "../../support/scratch.js";

const group = (id, n, more) => ({ id, runId: "run", task: { id }, n, sampling: {}, limits: {}, ...more });
const resultOf = (outcome, reward) => ({
  ...{ outcome, reward, detail: "", rewardInfo: {}, session: null, work: null },
  ...{ warnings: [], agentResult: null, logs: {}, stageMs: {} },
});

function setUp({ retries = 0 } = {}) {
  const ledger = new Ledger(scratch(), "write");
  onTestFinished(() => ledger.close());
  for (const run of ["run", "other"]) ledger.addRun(run, {});
  const [drain, cancel] = [new AbortController(), new AbortController()];
  const [jobs, ended, inGrading] = [[], [], []];
  async function attempt(job, control) {
    jobs.push(job);
    await control.enter("agent");
    await control.enter("grading");
    return orAborted(new Promise((end) => inGrading.push(end)), control.cancel);
  }
  const scheduler = new Scheduler({
    resumes: false,
    executor: { run: (job, control) => attempt(job, control).catch(() => resultOf("cancelled", null)) },
    gateways: singleGateway({}),
    ledger,
    stages: new Stages({ setup: 1, agent: 1, grading: 1 }),
    retries,
    draining: drain.signal,
    onAttempt: ({ id }, { outcome }, willRetry) => ended.push([id, outcome, willRetry]),
  });
  return {
    ...{ scheduler, ledger, drain, cancel, jobs, ended },
    run: (groups) => scheduler.run(groups, cancel.signal),
    begun: () => jobs.map(({ metadata }) => metadata.episode_id),
    /** Ends so many attempts, one after another. */
    async end(count, result = resultOf("completed", 1)) {
      for (let at = 0; at < count; at++) (await vi.waitUntil(() => inGrading.shift(), { interval: 1 }))(result);
      await settle();
    },
  };
}

test("a group takes every place that frees before a lower one does, even if it is larger than the stages", async () => {
  const { run, end, begun } = setUp();
  const running = [run([group("a", 6, { priority: -1 })]), run([group("b", 2, { priority: -2 })])];
  await end(1);
  running.push(run([group("eval", 1, { priority: 1 })]));
  await end(8);
  await Promise.all(running);
  expect(begun()).toEqual(["a-0", "a-1", "a-2", "a-3", "eval-0", "a-4", "a-5", "b-0", "b-1"]);
});

test("each episode's turn is told once, when its first attempt begins", async () => {
  const { scheduler, cancel, end } = setUp({ retries: 1 });
  const onTurn = vi.fn();
  const running = scheduler.run([group("a", 5)], cancel.signal, onTurn);
  await settle();
  expect(onTurn).toHaveBeenCalledTimes(3);
  await end(1, resultOf("sandbox_lost", null));
  await end(5);
  await running;
  expect(onTurn).toHaveBeenCalledTimes(5);
});

test("one statement tells that a group has not begun, whichever of its episodes began first", () => {
  const { ledger } = setUp();
  ledger.begin({ id: "ab-9", runId: "run", groupId: "ab", task: { id: "t" } }, null);
  expect(["a", "ab", "abc"].map((id) => ledger.mayHaveBegun(id))).toEqual([false, true, false]);
});

test("groups are taken only as places free, and a cancel ends those under way and leaves no listener", async () => {
  const { scheduler, run, end, cancel, ended } = setUp();
  let taken = 0;
  const running = run({ [Symbol.iterator]: () => ({ next: () => ({ value: group(`g${taken++}`, 1) }) }) });
  await end(2);
  expect([taken, scheduler.occupancy()]).toEqual([6, { setup: 1, agent: 1, grading: 1 }]);
  cancel.abort();
  await running;
  expect(ended.map(([, outcome]) => outcome)).toEqual(["completed", "completed", ...Array(3).fill("cancelled")]);
  await settle();
  expect(scheduler.occupancy()).toEqual({ setup: 0, agent: 0, grading: 0 });
  expect(getEventListeners(cancel.signal, "abort")).toEqual([]);
});

test("a pool's unused places cost nothing, since each served group has a pool as large as the stages", async () => {
  const work = vi.fn(async () => undefined);
  await inPool([1, 2], Number.MAX_SAFE_INTEGER, new AbortController().signal, work);
  expect(work).toHaveBeenCalledTimes(2);
});

test("a pool gives a place on once, though its work stands aside twice and then ends", async () => {
  const begun = [];
  const work = (_, __, standAside) => new Promise((end) => begun.push({ standAside, end }));
  const running = inPool([1, 2, 3], 1, new AbortController().signal, work);
  for (const step of ["standAside", "standAside", "end"]) begun[0][step]();
  await settle();
  expect(begun).toHaveLength(2);
  begun[1].end();
  await settle();
  begun[2].end();
  await running;
});

test("a drain lets attempts end, and begins neither a waiting episode nor a retry", async () => {
  const { run, end, drain, begun, ended } = setUp({ retries: 2 });
  const running = run([group("a", 9)]);
  await settle();
  drain.abort();
  await end(3, resultOf("sandbox_lost", null));
  await Promise.all([running, run([group("b", 1)])]);
  expect(ended).toEqual(begun().map((id) => [id, "sandbox_lost", false]));
  expect(begun()).toEqual(["a-0", "a-1", "a-2"]);
});

test("a failure is tried again within the retries, as another attempt with plain data", async () => {
  const { run, end, jobs, ended } = setUp({ retries: 1 });
  const running = run([group("a", 1, { purpose: "eval" })]);
  await end(2, resultOf("sandbox_lost", null));
  await running;
  expect(ended.map(([, , willRetry]) => willRetry)).toEqual([true, false]);
  expect(jobs[1].metadata).toEqual({ episode_id: "a-0", group_id: "a", task_id: "a", attempt: 2, purpose: "eval" });
  expect(JSON.parse(JSON.stringify(jobs))).toEqual(jobs);
});

test("an episode is missing unless its reward is of this run, and not stale", async () => {
  const { scheduler, run, end } = setUp();
  await Promise.all([run([group("a", 2)]), end(2)]);
  const missing = (n, more) => scheduler.missing(group("a", n, more)).map(({ id }) => id);
  expect([missing(2), missing(3), missing(1, { runId: "other" })]).toEqual([[], ["a-2"], ["a-0"]]);
  expect(missing(2, { staleAttempts: [0, 1] })).toEqual(["a-1"]);
});

test("a ledger that fails ends the other attempts before its error is thrown", async () => {
  const { run, end, ledger, ended } = setUp();
  vi.spyOn(ledger, "finish").mockImplementationOnce(() => expect.fail("the disk is full"));
  await Promise.all([expect(run([group("a", 9)])).rejects.toThrow("the disk is full"), end(1)]);
  expect(new Set(ended.map(([, outcome]) => outcome))).toEqual(new Set(["cancelled"]));
  expect(ledger.markLost()).toHaveLength(1);
});
