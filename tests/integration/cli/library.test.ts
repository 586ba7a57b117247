import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { InputError, readEpisodes, report, run, startGateway } from "../../../src/index.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { ok, post, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const solve = replies(bash("touch done"));

async function prepare(tasks, policy) {
  const { model, engine, store, tasksPath } = await prepareRun(tasks, policy);
  return { tasks: tasksPath, model, engine: engine.url, store };
}

async function all(episodes) {
  const found = [];
  for await (const episode of episodes) found.push(episode);
  return found;
}

test("a run, its episodes and its report are what the commands give", async () => {
  const options = await prepare([task(), task({ id: "u", ...gradedBy("false") })], solve);
  const { store } = options;
  const recipe = join(scratch({ "r.yaml": "n: 2\nlimit: 1\nlog_level: error" }), "r.yaml");
  const { run_id, episodes } = await run({ recipe, ...options, limit: 2 });
  expect(episodes.map(({ task_id, reward }) => task_id + reward)).toEqual(["t1", "t1", "u0", "u0"]);
  expect(await all(readEpisodes({ store, run: run_id }))).toEqual(await exported(store));
  expect(await all(readEpisodes({ store: [store], min_reward: 1 }))).toMatchObject(episodes.slice(0, 2));
  expect(await report({ store })).toEqual(JSON.parse((await cli(["report", "--store", store, "--json"])).stdout));
});

test("an aborted run rejects with the reason, frees its store and can be resumed, and no signal is taken over", async () => {
  const [stop, held] = [new AbortController(), gate()];
  const listeners = process.listenerCount("SIGINT");
  const options = await prepare([task()], (prompt) => {
    if (stop.signal.aborted) return solve(prompt);
    stop.abort(new Error("enough"));
    return { text: "late", hold: held };
  });
  await expect(run({ ...options, signal: stop.signal })).rejects.toThrow("enough");
  held.open();
  expect((await run(options)).episodes).toMatchObject([{ reward: 1 }]);
  expect(process.listenerCount("SIGINT")).toBe(listeners);
});

test("a gateway records a session, and gives its store back when it closes or fails to start", async () => {
  const { tasks: _, ...options } = await prepare([], () => "hello");
  await expect(startGateway({ ...options, port: Number(new URL(options.engine).port) })).rejects.toThrow(InputError);
  const gateway = await startGateway({ ...options, port: 0 });
  onTestFinished(gateway.close);
  const admin = { authorization: `Bearer ${gateway.adminKey}` };
  const { base_url, session_id } = await ok(post(`${gateway.url}/sessions`, {}, admin));
  await ok(post(`${base_url}/chat/completions`, { messages: [user("hi")] }));
  const { trajectories } = await ok(post(`${gateway.url}/sessions/${session_id}/finalize`, {}, admin));
  await gateway.close();
  expect(await all(readEpisodes({ store: options.store }))).toMatchObject([{ session_id, trajectories }]);
  await (await startGateway({ ...options, port: 0 })).close();
});

test.each([
  [/maxTurns: unknown option/, () => run({ maxTurns: 3 })],
  [/--top-p: .*1\.5/, () => run({ top_p: 1.5 })],
  [/--tasks is needed/, () => run({})],
  [/is not a Rollcage store/, () => readEpisodes({ store: scratch() }).next()],
])("bad input is an InputError: %s", async (message, call) => {
  const error = await call().catch((thrown) => thrown);
  expect([error instanceof InputError, error.message]).toEqual([true, expect.stringMatching(message)]);
});
