import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { usesService } from "../../../runner/graders/index.js";
import { Breaker } from "../../../runner/schedule/breaker.js";
import { logged } from "../../support/log.js";
import { never, task } from "../../support/runner.js";

const failure = (outcome, logs = { setup: "" }) => ({ outcome, reward: null, detail: "it is down", logs });
const [ENGINE, DAEMON, SETUP] = [failure("engine_failed"), failure("setup_failed", {}), failure("setup_failed")];
const REWARD = { outcome: "completed", reward: 0, detail: "", logs: {} };

function afterFailures(ending, count, tasks, fields = {}) {
  const alarms = logged("warn");
  const breaker = new Breaker(usesService);
  const record = (id, each, ageMs = 0) => breaker.record(task({ id, ...fields }), each, performance.now() - ageMs);
  for (let at = 0; at < count; at++) record(`t${at % tasks}`, ending);
  const woken = [];
  const wait = (...ids) => ids.map((id) => breaker.wait(id, never).then((isProbe) => woken.push([id, isProbe])));
  return { breaker, alarms, record, wait, woken };
}

describe("the pause", () => {
  beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] }));
  afterEach(() => void vi.useRealTimers());

  test.each([
    ["a few failures of the engine", ENGINE, 7, 7, "none"],
    ["the engine, with one task", ENGINE, 8, 1, "those"],
    ["the engine, with two", ENGINE, 8, 2, "all"],
    ["a few sandboxes that do not start", DAEMON, 19, 19, "none"],
    ["three images that do not start", DAEMON, 72, 3, "those"],
    ["the daemon", DAEMON, 20, 8, "all"],
    ["a few broken setups", SETUP, 500, 19, "none"],
    ["many broken setups", SETUP, 500, 500, "those"],
    ["a few broken graders", failure("grader_failed"), 72, 3, "none"],
    ["a verifier", failure("grader_failed"), 20, 1, "those", { grader: { kind: "http" } }],
  ])("for %s", (_, ending, count, tasks, held, fields) => {
    const { breaker } = afterFailures(ending, count, tasks, fields);
    expect([breaker.holds("t0"), breaker.holds("other")]).toEqual([held !== "none", held === "all"]);
  });

  test("lets one attempt through after each wait, of the task that has failed least, until one has a reward", async () => {
    const { alarms, record, wait, woken } = afterFailures(ENGINE, 8, 2);
    expect(alarms).toEqual([expect.stringMatching(/paused: 8 attempts .* it is down/)]);
    wait("t0", "t1", "other");
    await vi.advanceTimersByTimeAsync(2999);
    expect(woken).toEqual([["other", true]]);
    await vi.advanceTimersByTimeAsync(1);
    record("other", REWARD, 2000);
    await vi.advanceTimersByTimeAsync(0);
    expect(woken.slice(1)).toEqual([
      ["t0", true],
      ["t1", false],
    ]);
  });

  test("outlasts the reward of an attempt that began before it", () => {
    const { breaker, record } = afterFailures(ENGINE, 8, 2);
    record("other", REWARD, 1);
    expect(breaker.holds("other")).toBe(true);
  });

  test("ends when nothing fails, since a reward can take an hour, and is back with the next failure", async () => {
    const { breaker, record } = afterFailures(ENGINE, 8, 2);
    await vi.advanceTimersByTimeAsync(45_000);
    expect(breaker.holds("t0")).toBe(false);
    expect([record("t0", ENGINE), breaker.holds("other")]).toEqual([true, true]);
  });

  test("spares an episode's retries only for the model's side, and not for ever", async () => {
    expect(afterFailures(DAEMON, 20, 1).record("t0", DAEMON)).toBe(false);
    const { record } = afterFailures(ENGINE, 8, 1);
    await vi.advanceTimersByTimeAsync(14 * 60_000);
    expect(record("t0", ENGINE)).toBe(true);
    await vi.advanceTimersByTimeAsync(60_000);
    expect(record("t0", ENGINE)).toBe(false);
  });

  test("does not come back for a task that fails while others succeed, until it has had a reward", () => {
    const { breaker, record } = afterFailures(ENGINE, 8, 1);
    const isHeldAfter = (id) => {
      record(id, REWARD);
      for (let at = 0; at < 8; at++) record("t0", ENGINE);
      return breaker.holds("t0");
    };
    expect([isHeldAfter("other"), isHeldAfter("t0")]).toEqual([false, true]);
  });
});
