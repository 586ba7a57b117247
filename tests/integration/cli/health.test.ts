import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { EpisodeIndex } from "../../../src/records/episode-index.js";
import { byRun, byVersion, healthOf } from "../../../src/report/figures.js";
import { exported } from "../../support/cli.js";
import { admin, ok, post, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { startService } from "../../support/rollouts.js";
import { gradedBy, task } from "../../support/runner.js";
import { copyOf, startRunner } from "../../support/stores.js";

function read(...stores) {
  const reader = new EpisodeIndex(stores);
  onTestFinished(() => reader.close());
  return reader;
}

test("a session with no runner is counted as its rows and calls were, with or without a stored summary", async () => {
  const gateway = await startTestGateway({ contextLength: 2000 });
  const { pause, resume } = weightsOf(gateway.url);
  await resume(3);
  const session = await gateway.session({ sampling: { temperature: 0.5 }, metadata: { task_id: 7, group_id: "g" } });
  gateway.script("<tool_call>\n{oops\n</tool_call>", { text: "cut", finish: "length" }, "other");
  const first = await session.chat([user("go")]);
  await pause();
  await resume(4);
  await session.chat([user("go"), first, user("again")]);
  await session.chat([user("elsewhere")]);
  expect((await session.request([user("long ".repeat(2000))])).status).toBe(400);
  await ok(post(session.reward_info_url, { reward_info: { reward: 0.25 } }, admin));
  const { rows } = await session.finish();

  const sampled = gateway.calls.flatMap(({ ids }) => ids).length;
  const { summaries } = read(gateway.folder);
  expect(summaries).toMatchObject([
    {
      taskId: "7",
      groupId: "g",
      runId: null,
      outcome: "finalized",
      reward: 0.25,
      rows: rows.length,
      version: 4,
      setup: { sampling: { temperature: 0.5 }, template: expect.stringMatching(/^\w{32}$/), agent: null },
      calls: {
        minVersion: 3,
        turns: 3,
        sampledTokens: sampled,
        trainedTokens: sampled,
        branches: { new_conversation: 1 },
        malformedCalls: 1,
        lengthStops: 1,
        overflows: 1,
      },
    },
  ]);

  // A gateway stores the summary a moment after it has marked the session as finalized, and can die in between.
  const copy = copyOf(gateway.folder);
  const db = new Database(join(copy, "sessions.db"));
  onTestFinished(() => void db.close());
  db.exec("CREATE TEMP TABLE later AS SELECT * FROM summaries; DELETE FROM summaries");
  expect(read(copy).summaries[0].calls).toEqual(summaries[0].calls);
  db.exec("UPDATE sessions SET finalized_at = NULL");
  const follower = read(copy);
  const after = (sql) => {
    db.exec(sql);
    expect([follower.refresh(), follower.refresh()]).toEqual([true, false]);
    return follower.summaries;
  };
  expect(follower.summaries).toMatchObject([{ outcome: null, calls: null }]);
  expect(after("UPDATE sessions SET finalized_at = created_at")).toMatchObject([
    { outcome: "finalized", reward: 0.25, rows: rows.length, calls: summaries[0].calls },
  ]);
  const stored = after("INSERT INTO summaries SELECT session_id, json_set(summary, '$.version', 5) FROM later");
  expect(stored[0].calls).toEqual({ ...summaries[0].calls, version: 5 });
});

test("a refresh follows beginnings, ends, retries and new grades, and agrees with a fresh reading", async () => {
  const gateway = await startTestGateway();
  const reader = read(gateway.folder);
  const runner = startRunner(gateway.folder);
  const seen = () => {
    expect([reader.refresh(), reader.refresh()]).toEqual([true, false]);
    expect(reader.summaries).toEqual(read(gateway.folder).summaries);
    return reader.summaries.map(({ episodeId, outcome, reward, replaced }) => [episodeId, outcome, reward, replaced]);
  };
  const begun = await runner.begin("g-0", gateway);
  expect(seen()).toEqual([["g-0", null, null, false]]);
  await begun.finish({ reward: null });
  expect(seen()).toEqual([["g-0", "sandbox_lost", null, false]]);
  const key = await runner.play("g-0", gateway);
  await runner.play("g-1", gateway);
  expect(seen()[0]).toEqual(["g-0", "sandbox_lost", null, true]);
  expect(healthOf(reader.summaries)).toMatchObject({ episodes: 2, attempts: 3, failureShare: 1 / 3, noSignalShare: 1 });

  runner.ledger.replaceGrade(key, { outcome: "completed", reward: 0, detail: "", log: "" }, "new");
  expect(seen()[1]).toEqual(["g-0", "completed", 0, false]);
  expect(reader.summaries[1].grader).toBe("new");
  expect(healthOf(reader.summaries)).toMatchObject({ meanReward: 0.5, noSignalShare: 0, outcomes: { completed: 2 } });
});

test("a runner's store, its gateway's and earlier copies of both are read as one, in any order", async () => {
  const gateway = await startTestGateway();
  const runner = startRunner();
  const begun = await runner.begin("g-0", gateway);
  const copies = [copyOf(runner.store), copyOf(gateway.folder)];
  await begun.finish();
  const stores = [...copies, runner.store, gateway.folder];
  for (const order of [stores, stores.toReversed()])
    expect(read(...order).summaries).toMatchObject([{ episodeId: "g-0", reward: 1, calls: { turns: 2 } }]);
  expect(read(runner.store).summaries).toMatchObject([{ reward: 1, rows: 1, calls: null }]);
});

test("figures by version and by run agree with the export", async () => {
  const service = await startService();
  for (const version of [10, 9]) {
    await service.resume(version);
    await service.submit(`v${version}`, { n: 2, task_id: undefined, task: task(gradedBy(`test ${version} = 9`)) });
    await service.wait(`v${version}`);
  }
  const { summaries, runs } = read(service.store);
  const episodes = await exported(service.store);
  expect(summaries.map(({ sessionId }) => sessionId).sort()).toEqual(
    episodes.map(({ session_id }) => session_id).sort(),
  );
  expect(byVersion(summaries).map(([version, some]) => [version, healthOf(some).meanReward])).toEqual([
    [9, 1],
    [10, 0],
  ]);
  expect(byRun(summaries).map(([id]) => id)).toEqual([...runs.keys()]);
  expect(new Set(summaries.map(({ grader }) => grader)).size).toBe(2);
  expect(new Set(summaries.map(({ setup }) => setup)).size).toBe(1);
  const trained = episodes.flatMap(({ trajectories }) => trajectories[0].response_mask).filter(Boolean).length;
  expect(healthOf(summaries)).toMatchObject({
    rowsPerEpisode: 1,
    turnsPerEpisode: 2,
    trainedTokensPerEpisode: trained / 4,
  });
  expect(healthOf(summaries).meanMs.agent).toBeGreaterThan(healthOf(summaries).meanMs.model);
});
