import { expect, test } from "vitest";
import { Batch } from "../../../src/rollouts/batch.js";
import { Drawer } from "../../../src/rollouts/drawer.js";
import {
  drawEvenly,
  GROUP_SIZE,
  GROUPS_PER_STEP,
  hasSignal,
  ScriptedPolicy,
  spendBudget,
} from "../../support/drawn-policy.js";

/** Fills one batch as the service does, and gives how many groups it kept. */
function fill(drawer, shape, play, maxGroups = Infinity) {
  const batch = new Batch(drawer, [...drawer.candidates.values()], shape);
  while (batch.size < shape.count && batch.started < maxGroups) {
    const task = batch.next();
    drawer.begin(task);
    batch.add(task.id);
    const rewards = play(task.id);
    drawer.record(task, rewards);
    if (!hasSignal(rewards.filter((reward) => reward !== null))) batch.drop(task.id);
  }
  return batch.size;
}

/** How often each task is tried in 2,000 draws of one group, when each always gives these rewards. */
function triesOf(rewardsById) {
  const drawer = new Drawer(Object.keys(rewardsById), []);
  const tries = Object.fromEntries(Object.keys(rewardsById).map((id) => [id, 0]));
  const play = (id) => ++tries[id] && rewardsById[id];
  for (let at = 0; at < 2000; at++) fill(drawer, { id: `d${at}`, count: 1, n: 4 }, play, 1);
  return tries;
}

test("on 2,000 tasks from Beta(0.3, 0.3), drawing gives 1.6 times the groups with a signal for each token", async () => {
  const policy = new ScriptedPolicy(1);
  const drawer = new Drawer(policy.tasks.keys(), []);
  const shape = (at) => ({ id: `d${at}`, count: GROUPS_PER_STEP, n: GROUP_SIZE });
  const drawn = await spendBudget(policy, (at) =>
    fill(drawer, shape(at), (id) => policy.playGroup(id), policy.groupsLeft),
  );
  expect(drawn / (await drawEvenly(new ScriptedPolicy(1)))).toBeGreaterThan(1.6);
  expect(Math.min(...[...policy.tasks.values()].map(({ groups }) => groups))).toBeGreaterThan(0);
}, 120_000);

test("tasks whose rewards differ come most, on any scale, and the others are still revisited", () => {
  const { binary, graded, ...flat } = triesOf({
    binary: [0, 1, 0, 1],
    graded: [-30, 0.2, -30, 0.2],
    passed: [1, 1, 1, 1],
    failed: [0, 0, 0, 0],
    partial: [0.5, 0.5, 0.5, 0.5],
  });
  expect(binary / graded).toBeCloseTo(1, 1);
  for (const tries of Object.values(flat)) {
    expect(tries).toBeLessThan(binary / 8);
    expect(tries).toBeGreaterThan(binary / 32);
  }
});

test("a null is no zero: beside passes it promises no signal, and alone it does not mark a task as failing", () => {
  const tries = triesOf({
    mixed: [0, 1, 0, 1],
    flaky: [1, null, 1, null],
    failed: [0, 0, 0, 0],
    unknown: [null, null],
  });
  expect(tries.flaky).toBeLessThan(tries.mixed / 8);
  expect(tries.unknown).toBeGreaterThan(3 * tries.failed);
});

test("a task whose rewards have stopped differing is soon given up", () => {
  const drawer = new Drawer(["learnt", "open"], [{ id: "learnt", rewards: Array(16).fill(0).fill(1, 8), triedAt: 1 }]);
  const tried = [];
  const play = (id) => tried.push(id) && (id === "open" ? [0, 1, 0, 1] : [1, 1, 1, 1]);
  for (let at = 0; at < 40; at++) fill(drawer, { id: `d${at}`, count: 1, n: 4 }, play, 1);
  expect(tried.slice(20).filter((id) => id === "learnt").length).toBeLessThan(3);
});

test("a batch has a task twice only once each other is in it, or has been dropped three times", () => {
  const tried = [];
  const play = (id) => tried.push(id) && [0, Number(id !== "flat")];
  expect(fill(new Drawer(["a", "b", "flat"], []), { id: "d", count: 3, n: 2 }, play)).toBe(3);
  expect(tried.slice(0, 5).sort()).toEqual(["a", "b", "flat", "flat", "flat"]);
});
