import { describe, expect, onTestFinished, test, vi } from "vitest";
import { orAborted } from "../../../common/async.js";
import { DrawLedger } from "../../../runner/ledger/draws.js";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { cli, eventually, prepareRun, startServe } from "../../support/cli.js";
import { trainedCalls } from "../../support/engine.js";
import { ok, post } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { refusal, rolloutClient } from "../../support/rollouts.js";
import { task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { plainTask, scriptedService } from "../../support/scripted-service.js";

const REWARDS = {
  mixed: [0, 1],
  passed: [1, 1],
  failed: [0, 0],
  partial: [0.5, 0.5],
  flaky: [1, null],
  graded: [0.2, 0.3],
};
/** By the start of the task's id, and the episode's place. */
const byName = (id, job) => REWARDS[id.replace(/\d+$/, "")][job.metadata.episode_id.at(-1)];
const many = (name, count) => Array.from({ length: count }, (_, at) => name + at);

function start(taskIds, play = byName, { store = scratch(), ...options } = {}) {
  const played = [];
  const served = scriptedService(store, taskIds, (id, ...rest) => played.push(id) && play(id, ...rest), options);
  let closing = null;
  const close = () => (closing ??= served.close());
  onTestFinished(close);
  const remembered = () => [...new DrawLedger(served.ledger).remembered("")].map(({ id, rewards }) => [id, rewards]);
  return { ...served, store, played, close, remembered };
}
const hanging = (cancel) => orAborted(new Promise(() => undefined), cancel).catch(() => null);

describe("with scripted attempts", () => {
  test("only groups with a signal come, whole, and a repeat samples nothing", async () => {
    const { draw, begin, receive, played } = start(Object.keys(REWARDS));
    const first = await draw({ id: "d", count: 3 });
    expect(first.state).toBe("complete");
    expect(Object.keys(first.dropped).sort()).toEqual(["all_equal", "all_failed", "all_passed", "no_rewards"]);
    for (const { task_id, episodes } of first.groups) {
      expect(["mixed", "graded"]).toContain(task_id);
      expect(episodes.map(({ reward }) => reward)).toEqual(REWARDS[task_id]);
    }
    expect(await draw({ count: 3, id: "d" })).toEqual(first);
    expect(played).toHaveLength(2 * Object.values(first.dropped).reduce((a, b) => a + b, 3));
    expect((await receive({})).groups.map(({ id }) => id).sort()).toEqual(first.group_ids.toSorted());
    await expect(begin({ id: "d", count: 4 })).rejects.toThrow("belongs to a draw with other content");
  });

  test("a slow episode is waited for, its group keeps its place, and no quicker one is started instead", async () => {
    let release = null;
    const slow = new Promise((resolve) => (release = resolve));
    const { draw, begin, receive, played } = start(many("mixed", 9), async (id, job) => {
      if (job.metadata.episode_id === "d.0-1") await slow;
      return byName(id, job);
    });
    await begin({ id: "d", count: 3 });
    await vi.waitUntil(async () => (await receive({ draw: "d" })).groups.length === 2, 20_000);
    expect((await receive({ draw: "d" })).draw.state).toBe("drawing");
    release();
    expect((await draw({ id: "d", count: 3 })).group_ids).toEqual(["d.0", "d.1", "d.2"]);
    expect(played).toHaveLength(6);
  });

  test("when no task has a signal it stops at its bound, and says why", async () => {
    const { draw, played } = start(["failed", "flaky", "mixed"]);
    const { state, error, groups } = await draw({ id: "d", count: 2, max_groups: 6, task_ids: ["failed", "flaky"] });
    expect([state, groups, played.length]).toEqual(["short", [], 12]);
    expect(error).toContain('the draw "d" found none of 2 groups with a signal in 6 tries');
    expect(error).toContain("In 3, all episodes failed");
    expect(error).toContain("In 3, none or only one got a reward (for one, grader_failed: scripted)");
    expect((await draw({ id: "e", count: 1, task_ids: ["failed"] })).dropped).toEqual({ all_failed: 64 });
  });

  test("a draw can be larger than the queue, and never overfills it", async () => {
    const pending = [];
    const served = start(
      ["mixed", "failed"],
      (id, job) => pending.push(served.ledger.groups().pending("train")) && byName(id, job),
      { maxPending: 2 },
    );
    expect((await served.draw({ id: "d", count: 7 })).groups).toHaveLength(7);
    expect(Math.max(...pending)).toBe(2);
  });

  test("a draw goes on after a restart, and what was learnt outlasts it, but not for another model", async () => {
    const ids = [...many("mixed", 4), ...many("failed", 12)];
    const first = start(ids, (id, job, cancel) =>
      job.metadata.episode_id === "cut.0-1" ? hanging(cancel) : byName(id, job),
    );
    await first.draw({ id: "all", count: 5 });
    await first.begin({ id: "cut", count: 2 });
    await first.receive({ draw: "cut" });
    await first.close();

    const second = start(ids, byName, { store: first.store });
    expect(await second.draw({ id: "cut", count: 2 })).toMatchObject({
      state: "complete",
      group_ids: ["cut.0", "cut.1"],
    });
    expect(second.played).toHaveLength(1);
    expect((await second.draw({ id: "next", count: 2 })).dropped).toEqual({});
    await second.close();
    const other = start(ids, byName, { store: first.store, learner: "other" });
    expect((await other.draw({ id: "next2", count: 2 })).dropped.all_failed).toBeGreaterThan(0);
  });

  test("the order of task_ids does not matter to a repeat, and rewards can be forgotten", async () => {
    const ids = [...many("mixed", 2), ...many("failed", 12)];
    const [{ draw, service, remembered, played }, fresh] = [start(ids), start(ids)];
    const first = await draw({ id: "d", count: 3, task_ids: ids });
    expect(await draw({ id: "d", count: 3, task_ids: ids.toReversed() })).toEqual(first);
    service.forgetRewards();
    expect(remembered()).toEqual([]);
    const before = played.length;
    for (const each of [draw, fresh.draw]) await each({ id: "afresh", count: 1 });
    expect(played.slice(before)).toEqual(fresh.played);
  });

  test("once a listed task has been evaluated, a draw must name the tasks to train on", async () => {
    const { submit, draw, begin } = start(many("mixed", 2));
    await submit({ id: "train", task_id: "mixed1" });
    await submit({ id: "unlisted", task: plainTask("mixed9"), purpose: "eval" });
    expect((await draw({ id: "before", count: 1 })).state).toBe("complete");
    await submit({ id: "held-out", task_id: "mixed1", purpose: "eval" });
    for (const id of ["after", "again"])
      await expect(begin({ id, count: 1 })).rejects.toThrow('"mixed1" has been used for evaluation');
    expect((await draw({ id: "named", count: 1, task_ids: ["mixed0"] })).groups).toMatchObject([{ task_id: "mixed0" }]);
  });

  test("submitted groups are never dropped, and only a training group of the listed task teaches", async () => {
    const { submit, receive, remembered, ledger } = start(many("failed", 3).concat("flaky"));
    await submit({ id: "train", task_id: "flaky" });
    await submit({ id: "whole", task: plainTask("failed0") });
    await submit({ id: "eval", task_id: "failed1", purpose: "eval" });
    await submit({ id: "namesake", task: { ...plainTask("failed2"), prompt: "Another." } });
    for (const id of ["train", "whole", "eval", "namesake"])
      expect((await receive({ ids: [id] })).groups).toHaveLength(1);
    expect(remembered()).toEqual([
      ["failed0", [0, 0]],
      ["flaky", [1]],
    ]);
    expect(new DrawLedger(ledger).dropped().size).toBe(0);
  });

  test.each([
    ["cancelDraw", "d"],
    ["cancel", "all"],
  ])("%s(%s) ends its groups, and starts no others", async (method, which) => {
    const { begin, draw, service, played } = start(["mixed"], (_, __, cancel) => hanging(cancel));
    await begin({ id: "d", count: 2 });
    await vi.waitUntil(() => played.length === 4, 20_000);
    expect(await service[method](which)).toEqual(["d.0", "d.1"].map((id) => ({ id, state: "cancelled" })));
    expect([(await draw({ id: "d", count: 2 })).state, played.length]).toEqual(["cancelled", 4]);
  });
});

describe("with real sandboxes", () => {
  /** Of the task `coin`, every second episode is solved. `easy` always is. */
  async function serve(flags = []) {
    let flips = 0;
    const policy = (prompt) =>
      prompt.split("<|im_start|>assistant").length > 2 || (prompt.includes("Flip.") && flips++ % 2)
        ? "Done."
        : bash("touch done");
    const run = await prepareRun([task({ id: "coin", prompt: "Flip." }), task({ id: "easy" })], policy);
    const { url } = await startServe(["--tasks", run.tasksPath, ...run.modelFlags, "-n", "2", ...flags]);
    return { ...run, url, ...rolloutClient(url) };
  }

  test("drawn rows are exact, report counts what was dropped, and bad requests are refused", async () => {
    const { url, send, receive, engine, store } = await serve();
    await ok(send("/draws", { id: "none", count: 1, max_groups: 2, task_ids: ["easy"] }));
    expect((await receive({ draw: "none" })).draw).toMatchObject({ state: "short", dropped: { all_passed: 2 } });
    const wasted = engine.calls.reduce((sum, { ids }) => sum + ids.length, 0);

    await ok(send("/draws", { id: "d", count: 1, task_ids: ["coin"] }));
    const { groups, draw } = await receive({ draw: "d" });
    expect(draw).toMatchObject({ state: "complete", group_ids: ["d.0"] });
    expect(groups[0].episodes.map(({ advantage }) => advantage).sort()).toEqual([-0.5, 0.5]);
    expect(
      trainedCalls(
        groups[0].episodes.flatMap((each) => each.trajectories),
        engine.calls,
      ),
    ).toEqual([8, 9, 10]);

    const report = async (...flags) => (await cli(["report", "--store", store, ...flags])).stdout;
    expect(JSON.parse(await report("--json")).dropped).toEqual([
      { reason: "all_passed", groups: 2, sampled_tokens: wasted },
    ]);
    expect(await report()).toMatch(new RegExp(`Dropped by draws.*\nall_passed +2 +${wasted}\n`));

    const cases = [
      ["/draws", { id: "x", count: 0 }, "count: "],
      ["/draws", { id: "x", count: 1, n: 1 }, "n: one episode has no signal"],
      ["/draws", { id: "x", count: 2, max_groups: 1 }, "max_groups: it is less than count"],
      ["/draws", { id: "x", count: 1, purpose: "eval" }, "evaluation is never filtered"],
      ["/draws", { id: "x", count: 1, task_ids: ["other"] }, `task_ids: the server's --tasks has no "other"`],
      ["/receive", { draw: "x" }, '404 not_found: there is no draw "x"'],
      ["/receive", { draw: "d", ids: ["d.0"] }, "not both"],
    ];
    for (const [route, body, cause] of cases) expect(await refusal(send(route, body))).toContain(cause);
    expect((await post(`${url}/rollouts/draws`, { id: "x", count: 1 })).status).toBe(401);
  });

  test("a fork with equal rewards comes, and says nothing of its task", async () => {
    const { submit, wait, store } = await serve();
    await submit("g", { task_id: "easy" });
    await wait("g");
    await submit("f", { task_id: "easy", fork: { episode_id: "g-0", replies: 1 } });
    expect((await wait("f")).baseline).toBe(1);
    const ledger = new Ledger(store, "read");
    onTestFinished(() => ledger.close());
    expect(ledger.sql("SELECT task_id, rewards FROM task_rewards").raw().all()).toEqual([["easy", "[1,1]"]]);
  });

  test("a group whose signal lies in stale episodes is replaced", async () => {
    const { send, receive, resume, counts } = await serve(["--retries", "0", "--max-staleness", "0"]);
    await resume(1);
    await ok(send("/draws", { id: "d", count: 1, task_ids: ["coin"] }));
    await eventually(async () => expect((await counts()).finished).toBe(1));
    await resume(2);
    const { groups, draw } = await receive({ draw: "d" });
    expect(draw).toMatchObject({ state: "complete", group_ids: ["d.1"], dropped: { stale: 1 } });
    expect(groups[0].episodes.map(({ staleness }) => staleness)).toEqual([0, 0]);
  });
});
