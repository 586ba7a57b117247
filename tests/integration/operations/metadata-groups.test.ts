// Sessions that no runner opened, and those whose runner's ledger is not at hand.
import { expect, test } from "vitest";
import { EpisodeIndex } from "../../../src/records/episode-index.js";
import { healthOf } from "../../../src/report/figures.js";
import { cli, exported } from "../../support/cli.js";
import { ok, post, startTestGateway, user } from "../../support/gateway.js";
import { startRunner, storeFlags } from "../../support/stores.js";

async function play(gateway, metadata, reward = 1) {
  const session = await gateway.session({ metadata });
  await session.chat([user("go")]);
  await ok(post(session.reward_info_url, { reward_info: { reward } }));
  await session.finalize();
}

const places = async (...args) => (await exported(...args)).map((each) => [each.group_id, each.task_id, each.reward]);

function health(...stores) {
  const index = new EpisodeIndex(stores);
  index.close();
  return healthOf(index.summaries);
}

test("sessions join the group that their metadata names, a runner's too, and are pruned with it", async () => {
  const gateway = await startTestGateway();
  const runner = startRunner(gateway.folder);
  await play(gateway, { group_id: 7, task_id: "sum" }, 0);
  await play(gateway, { group_id: "g", task_id: "t" }, 0.5);
  await play(gateway, {});
  // A harness's own numbering is not a runner's.
  for (const attempt of [1, 2]) await play(gateway, { group_id: "7", task_id: "sum", episode_id: "e", attempt });
  await runner.play("g-0", gateway, { reward: null });
  await runner.play("g-0", gateway);
  await runner.play("h-0", gateway);
  await gateway.session({ metadata: { group_id: 7 } });
  runner.ledger.close();
  await gateway.close();

  const sums = [0, 1, 1].map((reward) => ["7", "sum", reward]);
  const all = [["g", "t", 1], ["g", "t", 0.5], ["h", "t", 1], ...sums, [null, null, 1]];
  expect(await places(gateway.folder)).toEqual(all);
  expect(health(gateway.folder)).toMatchObject({ episodes: 7, groups: 2 });
  const { stdout } = await cli(["prune", "--store", gateway.folder, "--older-than", "0s", "--delete"]);
  expect(stdout).toContain("2 groups, 2 episodes, 4 sessions");
  expect(await places(gateway.folder)).toEqual(sums);
});

test("shards' stores need their ledger, and without it only the last attempt that they hold counts, in no group", async () => {
  const [one, two] = [await startTestGateway(), await startTestGateway()];
  const attempt = (episode, number) => ({ episode_id: episode, group_id: "g", task_id: "t", attempt: number });
  await play(one, attempt("g-0", 1), null);
  await play(one, attempt("g-1", 1), 0.1);
  await play(one, attempt("g-0", 2), 0.2);
  await play(two, attempt("g-1", 2), 0.3);
  await play(two, { group_id: "mine" }, 0.4);
  await play(one, { group_id: "mine" }, 0.5);

  const mine = (reward) => ["mine", null, reward];
  const alone = [one.folder, "--without-ledger"];
  expect(await cli(["export", "--store", one.folder])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("only the runner's store knows which attempts count"),
  });
  expect(await places(...alone)).toEqual([[null, null, 0.1], [null, null, 0.2], mine(0.5)]);
  expect(await places(...alone, "--store", two.folder)).toEqual([
    [null, null, 0.2],
    [null, null, 0.3],
    mine(0.5),
    mine(0.4),
  ]);
  expect(health(one.folder, two.folder)).toMatchObject({ episodes: 4, attempts: 6 });
  expect((await cli(["export", "--store", ...alone])).stderr).toContain("1 that a later attempt has replaced");

  // Another runner's, or one that has lost its last attempts in a power cut.
  const { stdout, stderr } = await cli(["export", ...storeFlags(one.folder, startRunner().store)]);
  expect(JSON.parse(stdout).group_id).toBe("mine");
  expect(stderr).toContain("Left out 2 that a runner opened and that no ledger here knows");
});

test("a reward that was posted after a failure of ours stands only if a retry of the call succeeded", async () => {
  const gateway = await startTestGateway();
  const rewards = [];
  for (const retries of [false, true]) {
    const session = await gateway.session();
    gateway.script({ status: 400 });
    expect((await session.request([user("go")])).status).toBe(502);
    if (retries) await session.chat([user("go")]);
    await ok(post(session.reward_info_url, { reward_info: { reward: 0 } }));
    const [status, result] = [await session.status(), await session.finalize()];
    rewards.push([status.reward, result.reward, result.reward_info.reward]);
  }
  expect(rewards).toEqual([
    [null, null, 0],
    [0, 0, 0],
  ]);
  expect((await exported(gateway.folder)).map(({ reward }) => reward)).toEqual([null, 0]);
  const index = new EpisodeIndex([gateway.folder]);
  index.close();
  expect(index.summaries.map(({ reward }) => reward)).toEqual([null, 0]);
});
