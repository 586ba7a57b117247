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

const places = async (...stores) =>
  (await exported(stores[0], ...storeFlags(...stores))).map((each) => [each.group_id, each.task_id, each.reward]);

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

test("in shards' stores with no ledger, only an episode's last attempt counts, and it forms no group", async () => {
  const [one, two] = [await startTestGateway(), await startTestGateway()];
  const attempt = (episode, number) => ({ episode_id: episode, group_id: "g", task_id: "t", attempt: number });
  await play(one, attempt("g-0", 1), null);
  await play(one, attempt("g-1", 1), 0.1);
  await play(one, attempt("g-0", 2), 0.2);
  await play(two, attempt("g-1", 2), 0.3);
  await play(two, { group_id: "mine" }, 0.4);
  await play(one, { group_id: "mine" }, 0.5);

  const mine = (reward) => ["mine", null, reward];
  expect(await places(one.folder)).toEqual([[null, null, 0.1], [null, null, 0.2], mine(0.5)]);
  expect(await places(one.folder, two.folder)).toEqual([[null, null, 0.2], [null, null, 0.3], mine(0.5), mine(0.4)]);
  expect(health(one.folder, two.folder)).toMatchObject({ episodes: 4, attempts: 6 });
  expect((await cli(["export", "--store", one.folder])).stderr).toContain("1 that a later attempt has replaced");
});
