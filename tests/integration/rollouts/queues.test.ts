// What waits costs nothing. Work is counted in the ledger's statements, and in the groups that are read from it.

import { Writable } from "node:stream";
import { setImmediate as turn } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { orAborted } from "../../../common/async.js";
import { sizeOf } from "../../../common/stored-bytes.js";
import { Thread } from "../../../common/thread.js";
import { GroupLedger } from "../../../runner/ledger/groups.js";
import { querySchema } from "../../../src/rollouts/api.js";
import { logged } from "../../support/log.js";
import { scratch } from "../../support/scratch.js";
import { scriptedService } from "../../support/scripted-service.js";

const range = (count) => Array.from({ length: count }, (_, at) => at);
const until = (check) => vi.waitUntil(check, { interval: 1, timeout: 20_000 });

/** Two episodes play at once, until the test ends them. */
function start(options, store = scratch()) {
  const [playing, begun] = [[], []];
  const play = (_task, { metadata }, cancel) => {
    begun.push(metadata.group_id);
    return orAborted(new Promise((end) => playing.push(end)), cancel).catch(() => null);
  };
  const served = scriptedService(store, ["t"], play, { places: 2, ...options });
  onTestFinished(served.close);
  const statements = vi.spyOn(served.ledger, "sql");
  /** Resolves once the service has nothing left to do. */
  async function settle() {
    for (let seen = -1; seen < statements.mock.calls.length; ) {
      seen = statements.mock.calls.length;
      for (const _ of range(4)) await turn();
    }
  }
  return {
    ...{ ...served, store, begun, statements, settle },
    add: (id, more) => served.submit({ id, task_id: "t", wait_s: 60, ...more }),
    async endGroup() {
      await until(() => playing.length >= 2);
      for (const [reward, end] of playing.splice(0, 2).entries()) end(reward);
      await settle();
    },
  };
}

/** Each sets up so many requests that wait, and gives the first group's delivery. */
const WAITS = {
  async consumers({ add, receive }, count) {
    await Promise.all(range(count).map((at) => add(`g${at}`)));
    return range(count).map((at) => receive({ ids: [`g${at}`] }));
  },
  async draws({ begin, receive }, count) {
    await Promise.all(range(count).map((at) => begin({ id: `d${at}`, count: 1 })));
    return range(count).map((at) => receive({ draw: `d${at}` }));
  },
  submissions: async ({ add, receive }, count) => [receive({}), ...range(count).map((at) => add(`g${at}`))],
};

test.each(Object.keys(WAITS))("a group takes the same statements, however many %s wait", async (kind) => {
  async function statementsAmong(count) {
    const served = start({ maxPending: kind === "consumers" ? count : 4 });
    const [first, ...others] = await WAITS[kind](served, count);
    for (const other of others) other.catch(() => undefined);
    await served.settle();
    served.statements.mockClear();
    await served.endGroup();
    const { groups } = await first;
    await served.service.acknowledge([groups[0].id]);
    await served.settle();
    served.service.status();
    return { ledger: served.ledger, texts: served.statements.mock.calls.map(([text]) => text) };
  }
  const [few, many] = [await statementsAmong(80), await statementsAmong(240)];
  expect(many.texts.length).toBe(few.texts.length);

  const steps = [...new Set(many.texts)].flatMap((text) => {
    const unbound = text.replace(/\?|@\w+/g, "1");
    return many.ledger
      .sql(`EXPLAIN QUERY PLAN ${unbound}`)
      .all()
      .map(({ detail }) => `${detail}: ${text}`);
  });
  const sweeps = /^SCAN (?!json_each|CONSTANT|group_counts)|groups_by_state|groups_by_sequence \(/;
  expect(steps.filter((step) => sweeps.test(step))).toEqual([]);
});

test("groups wait in the ledger alone, after a restart too, and keep their order, evaluation first", async () => {
  const read = vi.spyOn(GroupLedger.prototype, "record");
  onTestFinished(() => read.mockRestore());
  const first = start({ n: 2 });
  const ids = range(200).map((at) => `g${at}`);
  await Promise.all(ids.map((id) => first.add(id)));
  await first.settle();
  expect(read).toHaveBeenCalledTimes(1 + 64);
  await first.close();

  read.mockClear();
  const { add, settle, endGroup, begun, service, ledger } = start({}, first.store);
  await settle();
  expect(read).toHaveBeenCalledTimes(1 + 64);
  await add("eval", { purpose: "eval" });
  await service.cancel([...ids.slice(2, 100), ...ids.slice(102)]);
  for (const _ of range(5)) await endGroup();
  expect([...new Set(begun)]).toEqual(["g0", "eval", "g1", "g100", "g101"]);
  expect(ledger.groups().counts()).toEqual({ running: 0, finished: 5, acknowledged: 0, cancelled: 196 });
});

test("of large groups, only about a thousand episodes are taken ahead", async () => {
  const { add, settle, ledger } = start({ n: 600 });
  await Promise.all(range(5).map((at) => add(`g${at}`)));
  await settle();
  expect(ledger.groups().nextToRun()?.id).toBe("g2");
});

test("a group that is run again goes before younger ones that wait", async () => {
  const first = start();
  await Promise.all(range(100).map((at) => first.add(`g${at}`)));
  await first.endGroup();
  await first.close();
  const { receive, settle, endGroup, begun } = start({ runId: "other" }, first.store);
  await settle();
  expect((await receive({ wait_s: 0 })).groups).toEqual([]);
  await settle();
  for (const _ of range(2)) await endGroup();
  expect([...new Set(begun)]).toEqual(["g1", "g0", "g2"]);
});

test("room goes to draws, the oldest first, and then to submissions in their order, past one that needs none", async () => {
  const { add, begin, receive, endGroup, begun } = start({ maxPending: 1 });
  await add("first");
  const added = ["a", "a", "b"].map((id) => add(id));
  for (const id of ["old", "young"]) await begin({ id, count: 1 });
  for (let [after, left] = [0, 5]; left > 0; left--) {
    await endGroup();
    after = (await receive({ after })).cursor;
  }
  expect([...new Set(begun)]).toEqual(["first", "old.0", "young.0", "a", "b"]);
  expect((await Promise.all(added)).map(({ id }) => id)).toEqual(["a", "a", "b"]);
});

test("a large group stays on its thread until it has been sent, or its reader has left", async () => {
  const { add, endGroup, service } = start();
  const asked = vi.spyOn(Thread.prototype, "askInTurn");
  onTestFinished(() => asked.mockRestore());
  const metadata = { note: "x".repeat(5e6) };
  await add("g", { metadata });
  await endGroup();
  const receive = () => service.receive(querySchema.parse({}), "application/json", new AbortController().signal);
  const [first, second] = [await receive(), await receive()];
  expect(sizeOf(first.filter((piece) => piece instanceof Uint8Array))).toBeLessThan(100);

  const got = [];
  await service.send(new Writable({ write: (chunk, _, done) => got.push(Buffer.from(chunk)) && done() }), first);
  expect(JSON.parse(Buffer.concat(got)).groups[0].metadata).toEqual(metadata);
  await service.send(new Writable().destroy(), second);
  const released = asked.mock.calls.flatMap(([request]) => request.release ?? []);
  expect(released).toEqual([...first, ...second].flatMap(({ blob }) => blob ?? []));
  expect(released).toHaveLength(2);
});

test("one place that is offered twice costs no submission its place in line", async () => {
  const { add, service, settle, ledger } = start({ maxPending: 1 });
  for (const id of ["first", "a", "b", "c"]) add(id).catch(() => undefined);
  await Promise.all([service.cancel(["first"]), service.cancel([])]);
  await settle();
  await service.cancel(["a"]);
  await settle();
  expect(ledger.groups().idsIn("running")).toEqual(["b"]);
});

test("while a draw starts its groups, a new submission gets only the room that it leaves", async () => {
  const { add, begin } = start({ maxPending: 21 });
  const asked = [begin({ id: "d", count: 20 }), add("a", { wait_s: 0 }), add("b", { wait_s: 0 })];
  const [, a, b] = await Promise.allSettled(asked);
  expect([a.value?.state, b.reason?.code]).toEqual(["running", "queue_full"]);
});

test("while all work is paused, each probe brings another group within reach", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  logged("warn");
  const ids = range(100).map((at) => `t${at}`);
  const served = scriptedService(scratch(), ids, () => null, { n: 4, places: 1, failure: "setup_failed" });
  onTestFinished(served.close);
  await Promise.all(ids.map((id) => served.submit({ id, task_id: id })));
  async function nextAfter(ms) {
    await vi.advanceTimersByTimeAsync(ms);
    for (const _ of range(100)) await turn();
    return served.ledger.groups().nextToRun().place;
  }
  const paused = await nextAfter(0);
  expect(await nextAfter(1000)).toBe(paused + 1);
});
