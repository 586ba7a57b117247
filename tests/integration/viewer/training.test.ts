// The viewer's figures, against `report` and against the lists that they open.
import { expect, test } from "vitest";
import { chartsFor } from "../../../src/viewer/page/runs/measures.js";
import { cli } from "../../support/cli.js";
import { admin, openSession, startTestGateway, weightsOf } from "../../support/gateway.js";
import { refusal } from "../../support/rollouts.js";
import { startRunner } from "../../support/stores.js";
import { startView, trainWithRollback, viewerAt } from "../../support/viewer.js";

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Works out each point of each chart again, from only the list that a click on it opens. Gives how many it checked. */
async function checkPoints({ ask }, query) {
  const { id: run, by, points, health: whole } = await ask("run", query);
  const stageMean = async ({ lines }, stage) =>
    mean(await Promise.all(lines.map(async ({ id }) => (await ask("episode", { id })).stageMs[stage])));
  const share = ({ total, counted }) => total / counted;
  const recompute = {
    reward: ({ lines }) => mean(lines.map(({ reward }) => reward ?? Number.NaN)),
    rows: ({ lines }) => mean(lines.map(({ rows }) => rows)),
    setup: (list) => stageMean(list, "setup"),
    grading: (list) => stageMean(list, "grading"),
    ...{ outcomes: share, signal: share, calls: share },
  };
  let checked = 0;
  for (const { measures, opens = "episodes" } of chartsFor(whole))
    for (const [label, , of, behind] of measures)
      for (const { from, to, health } of points) {
        const list = await ask(opens, { run, by, from, to, ...behind });
        const name = `${label} at ${by} ${from}`;
        expect(list.counted === 0, name).toBe(of(health) === null);
        if (list.counted === 0 || !recompute[behind.figure]) continue;
        expect(await recompute[behind.figure](list), name).toBeCloseTo(of(health), 9);
        checked++;
      }
  return checked;
}

test("through updates and a rollback, serve's viewer has report's steps and scores, and each point lists its own", async () => {
  const { url, store, run, evaluation } = await trainWithRollback();
  const viewer = viewerAt(url, admin);
  const { ask, request } = viewer;
  const flags = ["--run", run, "--by-task", "--group-by", "level", "--json"];
  const report = JSON.parse((await cli(["report", "--store", store, ...flags])).stdout);

  const { points } = await ask("run", { run });
  expect(points.map(({ label, health }) => [label, health.meanReward])).toEqual([
    ["1", 1 / 2],
    ["2", 2 / 3],
    ["1", 1 / 4],
  ]);
  expect(points.map(({ health }) => [health.rewardInterval, health.passAtK, health.promptTokensPerEpisode])).toEqual(
    report.steps.map(({ figures }) => [figures.reward_interval, figures.pass_at_k, figures.prompt_tokens_per_episode]),
  );
  expect(await checkPoints(viewer, { run })).toBe(30);
  expect((await ask("episodes", { run, from: 1 })).total).toBe(10);
  expect((await ask("runs")).runs.map(({ id, purpose }) => [id, purpose])).toEqual([
    [run, "train"],
    [evaluation, "eval"],
  ]);

  const tasks = await ask("tasks", { run });
  expect([tasks.lines, tasks.keys]).toEqual([report.tasks, ["level"]]);
  const { lines: values } = await ask("values", { run, key: "level" });
  expect(values.map(({ value, health }) => [value, health.meanReward, health.rewardInterval])).toEqual(
    report.by_metadata.values.map(({ value, figures }) => [value, figures.mean_reward, figures.reward_interval]),
  );
  const tasksIn = async (query) => (await ask("tasks", { run, ...query })).lines.map((task) => task.task_id);
  expect(await tasksIn({ key: "level", value: '"hard"' })).toEqual(["task-9", "task-10"]);
  expect(await tasksIn({ key: "level", value: "null" })).toEqual(["broken"]);
  expect(await tasksIn({ by: "step", from: 3, sort: "reward" })).toEqual(["task-10", "task-9"]);

  const sides = { before: run, after: run, before_step: 2 };
  expect((await ask("difference", { ...sides, after_step: 3 })).difference).toMatchObject({
    reward: { before: 0.5, after: 0.25, value: -0.25 },
    won: [{ task_id: "task-9" }],
    lost: [{ task_id: "task-10" }],
    only_before: 1,
  });
  expect(await refusal(request("difference", { ...sides, after_step: 4 }))).toMatch(/^404 .* has no step 4/);
});

test("a point leaves out what is running or was replaced, and counts only its own part of a group", async () => {
  const gateway = await startTestGateway();
  const { store, play, begin } = startRunner(gateway.folder);
  const { resume } = weightsOf(gateway.url);
  await resume(1);
  await play("a-0", gateway, { reward: 1 });
  await play("a-1", gateway, { reward: 1 });
  await play("b-0", gateway, { reward: 0.5 });
  await resume(2);
  await play("a-2", gateway, { reward: 0 });
  await play("b-0", gateway, { reward: null });
  await play("b-0", gateway, { reward: 0.25 });
  await begin("b-1", gateway);
  const viewer = await startView([store]);
  for (const by of ["version", "group"]) expect(await checkPoints(viewer, { run: "r1", by })).toBe(15);
});

test("sessions with no runner are kept apart by their purpose", async () => {
  const gateway = await startTestGateway();
  for (const purpose of ["train", "eval", "eval"])
    await (await openSession(gateway.url, { metadata: { purpose } })).finalize();
  const { runs } = await (await startView([gateway.folder])).ask("runs");
  expect(runs.map(({ purpose, health }) => `${purpose} ${health.episodes}`).sort()).toEqual(["eval 2", "train 1"]);
});
