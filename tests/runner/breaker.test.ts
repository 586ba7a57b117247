import { expect, test } from "vitest";
import { Breaker } from "../../runner/breaker.js";
import { never, play, task } from "../support/runner.js";

function afterFailures(count, tasks) {
  const alarms = [];
  const breaker = new Breaker((message) => alarms.push(message), 200);
  for (let at = 0; at < count; at++) breaker.record(`task ${at % tasks}`, "the daemon is down");
  return { breaker, alarms };
}

test("a few failures, or a few broken tasks, pause nothing", () => {
  expect([afterFailures(19, 19).alarms, afterFailures(50, 2).alarms]).toEqual([[], []]);
});

test("a surge lets attempts through one at a time, until one succeeds", async () => {
  const { breaker, alarms } = afterFailures(20, 3);
  expect(alarms).toEqual([expect.stringMatching(/paused: 20 of .* the daemon is down/)]);
  let admitted = 0;
  const waiting = [0, 1, 2].map(() => breaker.admit(never).then(() => admitted++));
  await Promise.race(waiting);
  expect(admitted).toBe(1);
  breaker.record("task 0", null);
  await Promise.all(waiting);
  expect(alarms).toHaveLength(2);
});

test("an outage does not burn through the task list", async () => {
  const stop = new AbortController();
  let starts = 0;
  const start = async () => {
    if (++starts === 23) stop.abort();
    throw new Error("the daemon is down");
  };
  const alarms = [];
  const tasks = Array.from({ length: 100 }, (_, at) => task({ id: `t${at}` }));
  await play(tasks, { provider: { start }, cancel: stop.signal, alarm: (message) => alarms.push([starts, message]) });
  expect(alarms).toEqual([[expect.toSatisfy((count) => count < 23), expect.stringContaining("paused")]]);
});
