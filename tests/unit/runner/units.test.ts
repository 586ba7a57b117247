import { afterEach, expect, test, vi } from "vitest";
import { printable } from "../../../common/escape.js";
import { displayUrl, joinUrl } from "../../../common/http/url.js";
import { AgentClock } from "../../../runner/attempt/clock.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { planGroups } from "../../../runner/task/episodes.js";
import { summarise, totalsOf } from "../../../src/cli/summary.js";

afterEach(() => vi.useRealTimers());

test.each([
  ["http://gateway", "/sessions", "http://gateway/sessions"],
  [
    "https://gateway/a/?token=x%20y",
    "/sessions/1/reward_info?secret=s",
    "https://gateway/a/sessions/1/reward_info?token=x%20y&secret=s",
  ],
  ["http://[::1]:8400/", "/info", "http://[::1]:8400/info"],
])("%s and %s join to %s", (base, route, joined) => expect(joinUrl(base, route).href).toBe(joined));

test("printed text holds neither a URL's secrets nor escape codes", () => {
  expect(displayUrl("https://me:pw@gateway/a/?token=x")).toBe("https://gateway/a");
  expect(printable("é\x1b[2J\r\x9b\n")).toBe("é\\x1b[2J\\x0d\\x9b\n");
});

test("the agent's clock leaves out overlapping waits once, and charges refused calls and unanswered ones past its excuses", () => {
  vi.useFakeTimers();
  const clock = new AgentClock(1000, 1);
  vi.advanceTimersByTime(400);
  const [first, second] = [clock.wait(), clock.wait()];
  vi.advanceTimersByTime(5000);
  first("answered");
  vi.advanceTimersByTime(5000);
  second("unanswered");
  for (const end of ["refused", "unanswered"]) {
    const endWait = clock.wait();
    vi.advanceTimersByTime(150);
    endWait(end);
  }
  vi.advanceTimersByTime(299);
  expect(clock.expired.aborted).toBe(false);
  vi.advanceTimersByTime(1);
  expect(clock.expired.aborted).toBe(true);
});

test("in a summary null rewards are in no mean, and a task counts for pass@k only with k rewards", () => {
  const ended = [
    ["a", 1],
    ["a", 0],
    ["b", null],
    ["b", 0],
  ].map(([taskId, reward]) => ({
    taskId,
    reward,
    outcome: reward === null ? "sandbox_lost" : "completed",
    rowCount: reward === 1 ? 4 : 1,
  }));
  expect(Object.fromEntries(summarise(totalsOf(ended), 6, 2))).toEqual({
    Episodes: "6, of which 3 have a reward",
    Outcomes: "3 completed, 2 not started, 1 sandbox_lost",
    "Mean reward": expect.stringMatching(/^0.333 \(95% interval 0.0\d+ to 0.\d+\)$/),
    "pass@1": expect.stringMatching(/^0.250 \(95% interval .*\) over 2 tasks$/),
    "pass@2": "1.000 (one task gives no interval) over 1 of 2 tasks",
    "Rows per episode": "2.00",
  });
});

test("group ids are those of the first release, so that its runs resume", () => {
  const plain = { id: "a", prompt: "p", grader: { kind: "command", command: "true" } };
  const full = {
    ...{ id: "b", prompt: "p", image: "i", files: { z: "1", a: "2" }, setup: "s" },
    ...{ network: ["setup", "agent"], cache_setup: true },
    grader: { kind: "command", command: "true", files: { y: "", b: "" }, timeout_s: 5 },
  };
  const idOf = (task) => planGroups("run", [taskSchema.parse(task)], { n: 1 })[0].id;
  expect([plain, full].map(idOf)).toEqual(["d6a5e1a63618c4b6e65d", "27be745f6be49c57b369"]);

  const changes = [{ system: "s" }, { tools: [] }, { activate: "a" }, { writable: ["/w"] }, { git_history: "keep" }];
  const protecting = { grader: { ...plain.grader, protect: ["t"] } };
  const ids = [{}, ...changes, { agent_timeout_s: 1 }, protecting].map((change) => idOf({ ...plain, ...change }));
  expect(new Set(ids).size).toBe(ids.length);
});
