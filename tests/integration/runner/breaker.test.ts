import { expect, test } from "vitest";
import { onLog } from "../../support/log.js";
import { localProvider, play, task } from "../../support/runner.js";

test("an outage does not burn through the task list", async () => {
  const stop = new AbortController();
  let starts = 0;
  const start = async () => {
    if (++starts === 23) stop.abort();
    throw new Error("the daemon is down");
  };
  const alarms = [];
  const tasks = Array.from({ length: 100 }, (_, at) => task({ id: `t${at}` }));
  onLog(({ message }) => alarms.push([starts, message]));
  await play(tasks, { provider: { start }, cancel: stop.signal });
  expect(alarms).toEqual([[expect.toSatisfy((count) => count < 23), expect.stringContaining("paused")]]);
});

test("the held episodes of a task whose sandbox does not start leave their places to the next task", async () => {
  const provider = await localProvider();
  const start = (needs, cancel) =>
    needs.id === "broken" ? Promise.reject(new Error("no such image")) : provider.start(needs, cancel);
  const stop = new AbortController();
  const onStart = (needs, cancel) => start(needs, cancel).finally(() => needs.id === "sound" && stop.abort());
  const tasks = [task({ id: "broken" }), task({ id: "sound" })];
  const attempts = await play(tasks, { n: 200, provider: { start: onStart }, cancel: stop.signal });
  expect(attempts.filter(({ taskId }) => taskId === "broken").length).toBeLessThan(30);
});
