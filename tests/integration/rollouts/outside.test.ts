// Sessions whose agents run elsewhere, over HTTP. python/tests has them with a real SDK, and on shards.
import { expect, test } from "vitest";
import { cli, exported } from "../../support/cli.js";
import { admin, ok, post, user } from "../../support/gateway.js";
import { refusal, startService } from "../../support/rollouts.js";

function harness({ send }) {
  const tryOpen = (id, group_id, more) => send("/sessions", { id, metadata: { group_id }, group_size: 2, ...more });
  const open = (...args) => ok(tryOpen(...args));
  const chat = ({ base_url }) => post(`${base_url}/chat/completions`, { messages: [user("go")] });
  const end = (id, reward) => ok(send("/sessions/end", { id, reward }));
  async function play(id, groupId, reward, more) {
    await ok(chat(await open(id, groupId, more)));
    return end(id, reward);
  }
  return { tryOpen, open, chat, end, play };
}

const advantages = ({ episodes }) => episodes.map(({ advantage }) => advantage);

test("a group outlives kills of a server, with an agent or none, and comes until it is acknowledged", async () => {
  let server = await startService(["--gateway-only"]);
  const restart = async (...flags) => {
    await server.stop("SIGKILL");
    server = await server.start(["--port", new URL(server.url).port, ...flags]);
  };
  const { open, chat, end, play } = harness(server);
  await play("a", "g", 1);
  const session = await open("b", "g");
  await ok(chat(session));
  await open("silent", "h", { group_size: 1, lease_s: 5 });
  expect((await server.receive({ ids: ["g"], wait_s: 0 })).groups).toEqual([]);
  // One with an agent closes the books on its own lost attempts, and must leave these alone.
  await restart("--no-gateway-only");

  expect(await open("b", "g")).toEqual(session);
  await end("b", 0);
  expect(await end("b", 1)).toMatchObject({ outcome: "completed", reward: 0 });
  const group = await server.wait("g");
  expect(advantages(group)).toEqual([0.5, -0.5]);
  expect((await server.wait("h")).episodes).toMatchObject([{ outcome: "runner_lost", reward: null }]);
  await play("c", "renamed", 1, { group_size: 1 });
  await restart();
  expect(await server.wait("g")).toEqual(group);
  await server.acknowledge("g", "h");

  await restart("--name", "another");
  expect((await server.receive()).groups).toMatchObject([
    { id: "renamed", error: expect.stringContaining("another model"), reruns: 0 },
  ]);
});

test("a session that does not fit its group is refused with the cause", async () => {
  const server = await startService(["--max-pending", "1"]);
  const { tryOpen, open, chat, play } = harness(server);
  await play("a", "g", 1);
  await play("loose", "unsized", 1, { group_size: null });
  await server.pause();
  await server.submit("theirs");
  const refused = (...args) => refusal(tryOpen(...args));

  expect(await refused("x", "theirs")).toMatch(/^409 .* is a runner's/);
  for (const id of ["g", "unsized"])
    expect(await refusal(server.send("", { id, task_id: "t" }))).toMatch(/^409 .* agents that run elsewhere/);
  expect(await refused("a", "other")).toMatch(/^409 .* session with other content/);
  expect(await refused("x", "g", { group_size: 3 })).toMatch(/has the group_size 2, and not 3/);
  expect(await refused("x", "g", { group_size: null })).toMatch(/must state/);
  expect(await refused("x", "unsized")).toMatch(/begun with no group_size/);
  expect(await refused("x", "g", { sampling: { temperature: 0.5 } })).toMatch(/has the sampling/);
  expect(await refused("x", "g", { member: 0 })).toMatch(/"g-0" has a reward/);
  expect(await refused("x", "g", { member: 2 })).toMatch(/no member 2/);
  expect(await refused("x", "g", { metadata: { attempt: 1 } })).toMatch(/^400 .*attempt.*set by the server/);
  expect(await refused("x", "g", { metadata: { group_size: 2 } })).toMatch(/^400 .*group_size.*beside metadata/);
  const session = await open("b", "g");
  expect(await refused("x", "g")).toMatch(/has its 2 sessions/);
  const ended = (reward, outcome) => refusal(server.send("/sessions/end", { id: "b", reward, outcome }));
  expect(await ended(0, "runner_lost")).toMatch(/^400 .*can have no reward/);
  expect(await ended(null, "budget_exhausted")).toMatch(/^400 .*needs a reward/);

  await server.cancel("g");
  expect(await refusal(chat(session))).toMatch(/^409 session_closed/);
  expect(await open("b", "g")).toMatchObject({ outcome: "cancelled" });
  expect(await refused("x", "g", { member: 1 })).toMatch(/is cancelled/);
});

test("a failure of ours overrules the reward, a replaced attempt is in no export, and a stale one is not trained", async () => {
  let isDown = false;
  const server = await startService([], () => (isDown ? { status: 400 } : "hello"));
  const { open, chat, end, play } = harness(server);
  const group = { group_size: 4, max_staleness: 0 };
  await server.resume(0);
  await play("old", "g", 1, group);
  await server.resume(1);
  await ok(chat(await open("lost", "g", group)));
  await play("again", "g", 1, { ...group, member: 1 });
  expect(await end("lost", 0)).toMatchObject({ outcome: "cancelled", reward: null });
  await play("bad", "g", 0, group);
  isDown = true;
  expect((await chat(await open("unlucky", "g", group))).status).toBe(502);
  expect(await end("unlucky", 0)).toMatchObject({ outcome: "engine_failed", reward: null });

  const delivered = await server.wait("g");
  expect(advantages(delivered)).toEqual([null, 0.5, -0.5, null]);
  expect(delivered).toMatchObject({ reruns: 0, episodes: [{ excluded: [{ reason: "stale" }] }, {}, {}, {}] });
  expect((await exported(server.store)).map(({ attempt }) => attempt)).toEqual([1, 2, 1, 1]);
});

test("a number that would lose digits is refused in metadata and as a version", async () => {
  const server = await startService();
  const metadata = { seeds: [2 ** 60] };
  for (const sent of [
    server.send("", { id: "g", task_id: "t", metadata }),
    server.send("/draws", { id: "d", count: 1, metadata }),
    server.send("/sessions", { id: "s", metadata }),
    post(`${server.url}/sessions`, { metadata }, admin),
    post(`${server.url}/weights/resume`, { version: 2 ** 60 }, admin),
  ])
    expect(await refusal(sent)).toMatch(/^400 .*(metadata|version).* write it as a string/);
  await server.resume(Number.MAX_SAFE_INTEGER);
});

test("a group with no stated size can be cancelled, and its episodes cannot be replayed", async () => {
  const server = await startService(["--gateway-only"]);
  const { open, chat, end } = harness(server);
  await ok(chat(await open("a", "g", { group_size: undefined })));
  await server.cancel("g");
  expect(await end("a", 1)).toMatchObject({ outcome: "cancelled", reward: null });
  expect((await cli(["replay", "g-0", "--store", server.store])).stderr).toContain("ran elsewhere");
});
