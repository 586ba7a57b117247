import { describe, expect, test } from "vitest";
import { byMetadata, metadataKeys, taskLines } from "../../../src/report/breakdown.js";
import { compareRewards, differenceOf } from "../../../src/report/difference.js";
import { healthOf } from "../../../src/report/figures.js";
import { naturalOrder, rewardText } from "../../../src/report/format.js";
import { tQuantile } from "../../../src/report/intervals.js";
import { passChance, scoresOf } from "../../../src/report/scores.js";
import { coverage, POPULATIONS, poolOf } from "../../support/coverage.js";
import { seeded } from "../../support/simulated-run.js";

const byTask = (tasks) => new Map(tasks.map((rewards, at) => [`t${at}`, rewards]));
const near = (low, high, digits = 4) => ({ low: expect.closeTo(low, digits), high: expect.closeTo(high, digits) });

let groups = 0;
function group(taskId, rewards, more = {}) {
  const groupId = `g${groups++}`;
  const usual = { taskId, groupId, outcome: "completed", replaced: false, isFork: false, stageMs: {}, calls: null };
  return rewards.map((reward, at) => ({ ...usual, key: `${groupId}-${at}`, episodeId: "e", reward, ...more }));
}

describe("against SciPy", () => {
  test.each([
    [1, 12.7062],
    [4, 2.7764],
    [5, 2.5706],
    [19, 2.093],
    [499, 1.9647],
  ])("t.ppf(0.975, %d)", (degrees, expected) => expect(tQuantile(degrees)).toBeCloseTo(expected, 3));

  test("with one episode a task, the interval is binomtest's by Wilson", () => {
    const tasks = Array.from({ length: 20 }, (_, at) => [Number(at < 6)]);
    expect(scoresOf(byTask(tasks), []).reward.interval).toEqual(near(0.14548, 0.51897));
  });

  test("a paired difference has the interval of ttest_rel", () => {
    const [before, after] = [
      [0.1, 0.4, 0.35, 0.8, 0, 0.55, 0.2, 1, 0.65, 0.3],
      [0.3, 0.35, 0.6, 0.9, 0.25, 0.4, 0.5, 1, 0.45, 0.55],
    ].map((side) => byTask(side.map((reward) => [reward])));
    expect(compareRewards(before, after, []).reward.interval).toEqual(near(-0.03609, 0.22609));
  });
});

describe.each([
  [20, 2000],
  [500, 600],
])("with %d tasks, the intervals cover the truth 93 to 97% of the time", (tasks, trials) => {
  test.each(["middling", "hard", "partial credit"])("%s", { timeout: 120_000 }, (name) => {
    const found = coverage(poolOf(POPULATIONS[name]), { tasks, trials, n: 4, k: 2, lost: 0.1 });
    expect(
      Object.values(found).filter((held) => !(held >= 93 && held <= 97)),
      JSON.stringify(found),
    ).toEqual([]);
  });
});

test("pass@k's mean over all outcomes of n tries is the chance of a pass in k", () => {
  const [n, chance] = [6, 0.3];
  for (let k = 1; k <= n; k++) {
    let expected = 0;
    for (let bits = 0; bits < 2 ** n; bits++) {
      const rewards = Array.from({ length: n }, (_, at) => ((bits >> at) & 1 ? 1.5 : 0.99));
      expected += rewards.reduce((all, reward) => all * (reward > 1 ? chance : 1 - chance), passChance(rewards, k));
    }
    expect(expected).toBeCloseTo(1 - (1 - chance) ** k, 10);
  }
});

test("more episodes of tasks that always end alike do not narrow the interval", () => {
  const scores = (n) => scoresOf(byTask([0, 0, 1, 1, 1, 0, 1, 1].map((reward) => Array(n).fill(reward))), []).reward;
  expect(scores(64).interval).toEqual(near(scores(1).interval.low, scores(1).interval.high));
});

test("one task has no interval, and equal rewards have one that is not a point", () => {
  expect(scoresOf(byTask([[0, 1, 1]]), [1]).reward).toMatchObject({ tasks: 1, interval: null });
  const equal = (reward) => byTask(Array(20).fill([reward, reward]));
  expect(scoresOf(equal(0), []).reward.interval).toEqual(near(0, 0.1611));
  expect(scoresOf(equal(1), [2]).passAtK[0].interval).toEqual(near(0.8389, 1));
  expect(compareRewards(equal(1), equal(1), []).reward.interval).toEqual(near(-0.1151, 0.1151));
});

test("whatever the rewards, an interval is finite and holds its estimate", () => {
  const { pick, uniform } = seeded(3);
  for (let trial = 0; trial < 3000; trial++) {
    const values = pick([
      [0],
      [0.1],
      [-3],
      [0, 1],
      [-1, 1],
      [0, 0, 0, 1e-9],
      [0.1, 0.2, 0.7],
      [0, 50, 100],
      [-1e9, 0.5],
    ]);
    const some = (make) => Array.from({ length: 1 + Math.floor(5 * uniform()) }, make);
    const [before, after] = [0, 1].map(() => byTask(some(() => some(() => pick(values)))));
    const [scores, difference] = [scoresOf(before, [1, 2]), compareRewards(before, after, [1, 2])];
    for (const { value, interval, tasks } of [
      scores.reward,
      ...scores.passAtK,
      difference.reward,
      ...difference.pass_at_k,
    ]) {
      const holds =
        interval && interval.low <= value && value <= interval.high && Number.isFinite(interval.high - interval.low);
      if (!(tasks > 1 ? holds && interval.low < interval.high : interval === null))
        expect.fail(JSON.stringify({ value, interval, before: [...before], after: [...after] }));
    }
  }
});

test("a task is one task in all its groups, and forks, replaced attempts and null rewards are in no score", () => {
  const whole = [...group("a", [1, 0]), ...group("a", [0, 0]), ...group("b", [1, null]), ...group("c", [null, null])];
  const forks = group("a", [1, 1], { isFork: true });
  expect(healthOf([...whole, ...forks, ...group("b", [0], { replaced: true })])).toMatchObject({
    tasks: 2,
    meanReward: 0.4,
    passAtK: [
      { k: 1, value: (1 / 4 + 1) / 2, tasks: 2 },
      { k: 2, value: 0.5, tasks: 1, interval: null },
    ],
  });
  expect(healthOf(forks)).toMatchObject({ meanReward: 1, passAtK: [] });
  expect(healthOf([])).toMatchObject({ tasks: 0, meanReward: null, rewardInterval: null, passAtK: [] });
});

test("k goes up to a group's size, or where each group has one episode, to a task's", () => {
  const ks = (episodes) => healthOf(episodes).passAtK.map(({ k }) => k);
  expect(ks([...group("a", Array(10).fill(0)), ...group("a", Array(10).fill(0))])).toEqual([1, 2, 4, 8, 10]);
  expect(ks([0, 0, 1].flatMap((reward) => group("a", [reward])))).toEqual([1, 2, 3]);
});

test("a comparison pairs the shared tasks, so another mix of tasks is no gain", () => {
  const side = (tasks) => Object.entries(tasks).flatMap(([id, rewards]) => group(id, rewards));
  const before = side({ "t-10": [0, 0], "t-2": [0, 0], down: [1, 1], same: [0.1, 0.2, 0.3], hard: [0, 0] });
  const after = side({
    "t-10": [1, 0],
    "t-2": [0, 1],
    down: [0, 0],
    same: [0.3, 0.2, 0.1],
    easy: [1, 1],
    more: [1, 1],
  });
  expect(differenceOf(before, after)).toMatchObject({
    ...{ paired: true, shared_tasks: 4, only_before: 1, only_after: 2, tied: 1 },
    reward: { value: 0, tasks: 4 },
    won: [{ task_id: "t-2", before: 0, after: 0.5 }, { task_id: "t-10" }],
    lost: [{ task_id: "down" }],
  });
  expect(differenceOf(side({ a: [0], b: [1] }), side({ c: [1], d: [1] }))).toMatchObject({
    paired: false,
    reward: { value: 0.5, interval: { low: expect.any(Number) } },
  });
  expect(differenceOf(before, side({ down: [null] }))).toBeNull();
  expect(taskLines(before).map(({ task_id }) => task_id)).toEqual(["down", "hard", "same", "t-2", "t-10"]);
});

test("two tasks that the sides share by chance do not stand for the others", () => {
  const side = (name, reward, shared) =>
    new Map([...Array.from({ length: 64 }, (_, at) => [`${name}${at}`, [reward]]), ["x", shared], ["y", shared]]);
  expect(compareRewards(side("a", 0, [1]), side("b", 1, [0]), [])).toMatchObject({
    paired: false,
    reward: { value: expect.closeTo(62 / 66) },
  });
});

test("rewards for the format alone leave room for passes that no task showed", () => {
  const tasks = byTask(Array(20).fill([0.1, 0, 0.1, 0]));
  expect(scoresOf(tasks, []).reward.interval.high).toBeCloseTo(0.1594, 3);
  expect(compareRewards(tasks, tasks, []).reward.interval).toEqual(near(-0.1151, 0.1151));
});

test("metadata of any shape can be grouped by", () => {
  const all = [
    { level: 10 },
    { level: "2", tags: ["x", "y"] },
    { level: 0.25, of: { repo: "r" } },
    { level: 0.5 },
    "text",
    undefined,
  ];
  const episodes = all.flatMap((metadata, at) => group(`t${at}`, [1], { source: { attempt: {}, metadata } }));
  const stores = { taskMetadata: ({ metadata }) => metadata };
  const by = (key) => byMetadata(episodes, key, stores).map(([value, some]) => `${value}:${some.length}`);
  expect(metadataKeys(episodes, stores)).toEqual(["level", "of.repo", "tags"]);
  expect(by("level")).toEqual(["0.25:1", "0.5:1", "2:1", "10:1", "null:2"]);
  expect([by("tags"), by("of.repo"), by("constructor")]).toEqual([
    ["x:1", "y:1", "null:5"],
    ["r:1", "null:5"],
    ["null:6"],
  ]);
});

test("no reward but 0 is written as 0", () => {
  const written = [0, -0, 0.003, -0.0004567, 0.05, 0.55, 1, 12.34, 99.99, 1234.5, 1e-9, null].map(rewardText);
  expect(written.join(" ")).toBe("0.000 0.000 0.00300 -0.000457 0.0500 0.550 1.000 12.3 100 1235 1.00e-9 -");
  expect(["t-10", "t-02", "t-2", "s"].sort(naturalOrder)).toEqual(["s", "t-02", "t-2", "t-10"]);
});
