import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { trainedCalls } from "../../support/engine.js";
import { ok } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { refusal, startService } from "../../support/rollouts.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { jsonl } from "../../support/scratch.js";

const BOTH = gradedBy("test -f first -a -f done");
const STEPS = replies(bash("touch first"), bash("touch done"));
const rowsOf = (episodes) => episodes.flatMap(({ trajectories }) => trajectories);
const lines = (text) => text.trim().split("\n").map(JSON.parse);

test("run --fork replays a stored episode's first replies, and trains only what follows", async () => {
  const tasks = [task({ id: "other" }), task(BOTH)];
  const { args, store, engine, tasksPath } = await prepareRun(tasks, STEPS);
  expect((await cli([...args, "--fork", "a:1"])).stderr).toMatch(/has no episodes/);
  expect((await cli(args)).code).toBe(0);
  const source = (await exported(store))[1];
  const fork = (replies, ...more) => cli([...args, "--fork", `${source.episode_id}:${replies}`, ...more]);

  const { code, stderr } = await fork(1, "-n", "2", "--limit", "1", "--temperature", "0.5");
  expect(code, stderr).toBe(0);
  expect(engine.calls).toHaveLength(6 + 2 * 2);
  const episodes = await exported(store);
  const forked_from = { episode_id: source.episode_id, attempt: 1, replies: 1 };
  expect(episodes.map((each) => each.forked_from)).toEqual([undefined, undefined, forked_from, forked_from]);
  expect(episodes.slice(2)).toMatchObject(Array(2).fill({ task_id: "t", reward: 1, group_id: episodes[2].group_id }));
  expect(episodes[2].group_id).not.toBe(source.group_id);
  expect(trainedCalls(rowsOf(episodes), engine.calls)).toHaveLength(10);
  const [[was], [is]] = [source.trajectories, episodes[2].trajectories];
  expect([is.prompt_ids, is.response_ids]).toEqual([was.prompt_ids, was.response_ids]);
  expect(is.version_spans).toEqual(was.version_spans.slice(1));
  expect((await cli(["audit", "--store", store])).code).toBe(0);

  const written = async (format) => lines((await cli(["export", "--store", store, "--format", format])).stdout)[2];
  const { messages, ...sft } = await written("sft");
  expect([sft.forked_from, messages.flatMap(({ weight }) => weight ?? [])]).toEqual([forked_from, [0, 1, 1]]);
  const steps = (await written("atif")).steps.filter((step) => step.source === "agent");
  expect(steps.map((step) => step.is_copied_context)).toEqual([true, undefined, undefined]);

  expect((await fork(1, "-n", "2", "--temperature", "0.5")).stderr).toContain("2 episodes are already finished");
  const [tooMany, unknown] = [await fork(4), await cli([...args, "--fork", "a:b:1"])];
  expect([tooMany.code, tooMany.stderr]).toEqual([2, expect.stringMatching(/cannot be forked: it has 3 replies/)]);
  expect(unknown.stderr).toContain('the store has no episode "a:b"');
  expect((await fork("x")).stderr).toMatch(/--fork.*a colon and a number/);
  expect((await fork(1, "--agent-command", "true")).stderr).toContain("played by another agent");
  writeFileSync(tasksPath, jsonl([task({ ...BOTH, prompt: "Other." })]));
  expect((await fork(1)).stderr).toContain("has another prompt");
  expect(engine.calls).toHaveLength(10);
});

test("a trainer forks an episode, and then the fork, across a weight update", async () => {
  const service = await startService(["--max-staleness", "0"], STEPS);
  const { send, wait, acknowledge, engine, store } = service;
  const fork = (id, episode_id, replies, more) => send("", { id, fork: { episode_id, replies }, ...more });
  await service.resume("a");
  await service.submit("g", { task_id: null, task: task({ id: "own", ...BOTH }) });
  const source = await wait("g");
  expect(source.episodes).toMatchObject([{ replies: 3, reward: 1 }]);
  await acknowledge("g");
  await service.pause();
  await service.resume("b");

  engine.script("I give up.");
  await ok(fork("f", "g-0", 1, { n: 2 }));
  const forks = await wait("f");
  expect(forks).toMatchObject({ task_id: "own", baseline: 0.5, reruns: 0 });
  expect(forks.forked_from).toEqual({ episode_id: "g-0", attempt: 1, replies: 1 });
  expect(rowsOf(forks.episodes).map((row) => row.min_version)).toEqual(["b", "b"]);
  for (const each of forks.episodes) expect([each.staleness, each.sampled_tokens]).toEqual([0, each.delivered_tokens]);
  expect(await ok(fork("f", "g-0", 1, { n: 2 }))).toEqual({ id: "f", state: "finished" });

  const solved = forks.episodes.find(({ reward }) => reward === 1).episode_id;
  await Promise.all([ok(fork("ff", solved, 2)), ok(fork("whole", "g-0", 3))]);
  const [deeper, whole] = [await wait("ff"), await wait("whole")];
  expect(deeper.episodes).toMatchObject([{ reward: 1, replies: 3, trajectories: [{ version_spans: [{}] }] }]);
  expect(whole.episodes).toMatchObject([{ reward: 1, trajectories: [], sampled_tokens: 0 }]);
  const rows = rowsOf([source, forks, deeper].flatMap(({ episodes }) => episodes));
  expect(trainedCalls(rows, engine.calls)).toHaveLength(engine.calls.length);
  expect((await cli(["audit", "--store", store])).code).toBe(0);

  for (const [request, said] of [
    [fork("x", "nothing", 1), /^400 invalid_request: fork: the store has no episode "nothing"/],
    [fork("x", "g-0", 9), /^400 .*it has 3 replies/],
    [fork("x", "g-0", 2, { limits: { turns: 1 } }), /^400 .*the limit of 1 turns/],
    [fork("x", "g-0", 1, { task: task({ replay_safe: false }) }), /^400 .*replay_safe: false/],
    [fork("f", "g-0", 2, { n: 2 }), /^409 conflict/],
  ])
    expect(await refusal(request)).toMatch(said);
});
