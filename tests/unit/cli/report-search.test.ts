// The search, on simulated runs. `npm run bench report` does the same with many more seeds.
import { expect, test } from "vitest";
import { buildReport } from "../../../src/report/report.js";
import { CAUSES, from, SETUP, SHAPES, simulatedRun } from "../../support/simulated-run.js";

const found = (seed, options, flags) => buildReport(simulatedRun(seed, options), { run: [], ...flags }).comparisons;
const names = (comparison) => comparison.changes.map(({ what }) => what);
const firsts = (comparisons) => comparisons.map((each) => [each.version, names(each)[0]]);
const seeds = (count) => Array.from({ length: count }, (_, at) => 1000 + at);

test.each(Object.entries(SHAPES).slice(0, 2))("steady runs of %s seldom raise an alarm", (_, shape) => {
  expect(seeds(40).filter((seed) => found(seed, shape).length > 0).length).toBeLessThanOrEqual(1);
});

test.each(Object.keys(CAUSES))("%s is named above its effects, at its version", (what) => {
  for (const seed of seeds(3)) {
    const [worst] = found(seed, { plant: from(18, CAUSES[what]) });
    expect([names(worst)[0], Math.abs(worst.version - 18) <= 1]).toEqual([what, true]);
  }
});

test("a policy that begins to call the model from its own programs is named", () => {
  const run = simulatedRun(1, {});
  for (const [at, { calls, version }] of run.summaries.entries())
    if (calls && version >= 18) calls.foreignCalls = at % 2;
  expect(firsts(buildReport(run, { run: [] }).comparisons)).toEqual([[18, "foreign_calls"]]);
});

test("other tasks are not another grader, and an edit of the same tasks' graders is told once", () => {
  const [moved, ...others] = found(1, { tasks: 40, plant: from(20, () => ({ firstTask: 100, reward: -3 })) });
  expect([names(moved).slice(0, 2), others]).toEqual([["new_tasks", "reward"], []]);
  expect(moved.changes[1].text).toContain("no task in common");
  expect(found(1, { tasks: 40, plant: (step) => ({ firstTask: 10 * step }) })).toEqual([]);
  expect(firsts(found(1, { plant: from(20, () => ({ grader: "edited", reward: -3 })) }))).toEqual([[20, "grader"]]);
});

test("a harmless setting ranks below an outage, and above a fall that comes late and has no other cause", () => {
  const cooler = { ...SETUP, sampling: { ...SETUP.sampling, temperature: 0.5 } };
  const after = (more) => firsts(found(2, { plant: (step) => step >= 12 && { setup: cooler, ...more(step) } }));
  expect(after((step) => step === 18 && { engine: 6 })).toEqual([
    [18, "engine_failed"],
    [12, "sampling:temperature"],
  ]);
  expect(after((step) => step >= 18 && { reward: -4 })).toEqual([
    [12, "sampling:temperature"],
    [18, "reward"],
  ]);
});

test("a setting that is unknown in older episodes, or chosen for each, has not changed", () => {
  expect(found(3, { plant: (step) => step < 10 && { setup: { ...SETUP, template: null } } })).toEqual([]);
  const run = simulatedRun(3, { steps: 6 });
  for (const [at, episode] of run.summaries.entries())
    episode.setup = { ...SETUP, sampling: { ...SETUP.sampling, max_tokens: at } };
  expect(buildReport(run, { run: [] }).comparisons).toEqual([]);
});

test("versions that return after a rollback are steps of their own", () => {
  const plant = (step) => (step >= 20 ? { version: step - 10 } : step >= 15 && { malformed: 4 });
  const { steps, comparisons } = buildReport(simulatedRun(4, { plant }), { run: [] });
  expect(steps.slice(18, 22).map(({ version }) => version)).toEqual([18, 19, 10, 11]);
  expect(comparisons[0].after.name).toBe("versions 15 to 19");
});

test("ranges of numbered and of named versions are compared as asked", () => {
  const plant = (step) => ({ version: `s${step}`, ...(step >= 18 && { length: 3 }) });
  const [named] = found(5, { plant }, { before: "s8..s11", after: "s20..s21" });
  const [numbered] = found(5, { plant: from(18, CAUSES.length_stops) }, { before: "8..11", after: "20..21" });
  expect([named.before.figures.episodes, names(named)[0]]).toEqual([4 * 128, "length_stops"]);
  expect(numbered.changes).toEqual(named.changes);
});

test("a collapse after a long climb is measured from the top, and no other incident reaches across it", () => {
  const plant = (step) => (step < 60 ? { reward: step / 15 - 2 } : { reward: -2, malformed: 3 });
  const [worst, ...others] = found(6, { steps: 90, plant });
  expect([worst.version, names(worst)[0], worst.before.name]).toEqual([60, "malformed_calls", "versions 52 to 59"]);
  expect(others.map(names)).toContainEqual(expect.arrayContaining(["reward"]));
  for (const { after } of others) expect(Number(after.name.split(" ").at(-1))).toBeLessThan(60);
});
