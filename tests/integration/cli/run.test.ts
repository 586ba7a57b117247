import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, copyFileSync, cpSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import {
  cli,
  commandLine,
  descendants,
  eventually,
  exported,
  isAlive,
  prepareRun,
  startCli,
  startServe,
} from "../../support/cli.js";
import { listen, trainedCalls } from "../../support/engine.js";
import { admin, ok, openSession, post, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

const SOLVE = replies(bash("touch done"));
const TASKS = [task({ id: "easy" }), task({ id: "hard", ...gradedBy("false") })];

test("tasks go in, and exact rewarded rows come out", async () => {
  const { args, store, engine } = await prepareRun(TASKS, SOLVE);
  const { code, stdout, stderr } = await cli([
    ...args,
    "--agent",
    "builtin",
    "--sandbox",
    "local",
    "-n",
    "2",
    "--temperature",
    "0.5",
  ]);
  expect(code, stderr).toBe(0);
  expect(stderr).toMatch(/\[4\/4\] \w+: completed, reward [01]/);
  expect(stdout).toMatch(
    /4 completed\nMean reward +0.500 \(95% interval .*\)\npass@1 +0.500 .*\npass@2 +0.500 .*\nRows per episode +1.00\nData +\//,
  );

  const episodes = await exported(store);
  expect(episodes.map((each) => [each.task_id, each.outcome, each.reward, each.reward_info.reward])).toEqual([
    ["easy", "completed", 1, 1],
    ["easy", "completed", 1, 1],
    ["hard", "completed", 0, 0],
    ["hard", "completed", 0, 0],
  ]);
  expect(["episode_id", "group_id"].map((key) => new Set(episodes.map((each) => each[key])).size)).toEqual([4, 2]);
  expect(
    trainedCalls(
      episodes.flatMap((each) => each.trajectories),
      engine.calls,
    ),
  ).toHaveLength(8);
  expect(episodes[0].trajectories).toMatchObject([
    { sampling: { temperature: 0.5 }, version_spans: [{ start: 0, version: null }, {}] },
  ]);
  expect((await exported(store, "--logs"))[0]).toMatchObject({
    agent_result: { exit_status: "Submitted" },
    logs: { agent: expect.stringContaining("touch done") },
  });
  expect((await cli(["audit", "--store", store])).code).toBe(0);
});

test("a second run repeats only what is new, changed or unrewarded", async () => {
  const { args, engine, tasksPath, store } = await prepareRun(TASKS, SOLVE);
  const episodesRunBy = async (...flags) => {
    const before = engine.calls.length;
    expect((await cli([...args, ...flags])).code).toBe(0);
    return (engine.calls.length - before) / 2;
  };
  expect(await episodesRunBy("--limit", "1")).toBe(1);
  expect(await episodesRunBy("-n", "2")).toBe(3);
  expect(await episodesRunBy("-n", "2", "--concurrency", "1")).toBe(0);
  writeFileSync(tasksPath, jsonl([{ ...TASKS[1], prompt: "Edited." }, TASKS[0]]));
  expect(await episodesRunBy()).toBe(1);
  expect(await episodesRunBy("--top-p", "0.9")).toBe(2);
  expect(await episodesRunBy("--name", "again")).toBe(2);
  expect(await exported(store)).toHaveLength(9);
});

test("an episode with no reward gives exit status 1, and only its last attempt is exported", async () => {
  const { args, store } = await prepareRun([task({ setup: "printf 'broken \\033[2J'; false" })]);
  const { code, stderr } = await cli([...args, "--retries", "1"]);
  expect([code, stderr]).toEqual([
    1,
    expect.stringContaining("setup_failed, no reward: setup exited with 1: broken \\x1b[2J"),
  ]);
  expect(await exported(store)).toMatchObject([
    { outcome: "setup_failed", reward: null, attempt: 2, trajectories: [] },
  ]);
});

describe("a run that is stopped leaves nothing behind, and resumes", () => {
  test.each([
    ["SIGINT", "cancelled"],
    ["SIGTERM", "cancelled"],
    ["SIGKILL", undefined],
  ])("%s", async (signal, outcome) => {
    const slowly = replies(bash("test -e /opt/x/go || sleep 600"), bash("touch done"));
    const policy = (prompt) => (prompt.includes("Slow") ? slowly : SOLVE)(prompt);
    const { args, store, engine } = await prepareRun(
      [task({ id: "quick" }), task({ id: "slow", prompt: "Slow." })],
      policy,
    );
    // A private folder, so that root has to stage a copy of it.
    const mounted = scratch();
    args.push("--mount", `${mounted}:/opt/x`);
    const { child, printed, ended } = startCli([...args, "--drain-timeout", "0.1"], { detached: true });
    await eventually(() => expect(printed.stderr).toContain("quick: completed"));
    await eventually(() => expect(descendants(child.pid).map(commandLine)).toContain("sleep 600 "));
    const started = descendants(child.pid);
    const staged = () =>
      readdirSync("/tmp").filter((name) => name.startsWith("rollcage-") && name.includes(`-${child.pid}-`));
    expect(staged().map((name) => statSync(`/tmp/${name}`).mode & 0o007)).toEqual(process.getuid() === 0 ? [0] : []);

    // To the whole group, as a terminal sends it.
    process.kill(-child.pid, signal);
    expect((await ended).code).toBe(outcome ? 1 : null);
    if (!outcome) await eventually(() => expect(started.filter(isAlive)).toEqual([]));
    expect(started.filter(isAlive)).toEqual([]);
    if (outcome) expect(staged()).toEqual([]);
    const [quick, slow] = await exported(store);
    expect([quick.reward, slow?.outcome, slow?.reward ?? null]).toEqual([1, outcome, null]);

    writeFileSync(join(mounted, "go"), "");
    const before = engine.calls.length;
    expect((await cli(args)).code).toBe(0);
    expect(engine.calls.length - before).toBe(2);
    expect(await exported(store)).toMatchObject([
      { reward: 1, attempt: 1 },
      { reward: 1, attempt: 2, trajectories: [{ num_turns: 3 }] },
    ]);
    expect(staged()).toEqual([]);
    expect((await cli(["audit", "--store", store])).code).toBe(0);
  });
});

test("Ctrl-C is heard while an engine does not answer", async () => {
  const { tasksPath, model, store } = await prepareRun(TASKS);
  const server = createServer();
  const { child, ended } = startCli([
    "run",
    "--tasks",
    tasksPath,
    "--model",
    model,
    "--store",
    store,
    "--engine",
    await listen(server),
  ]);
  await once(server, "request");
  child.kill("SIGINT");
  expect(await ended).toMatchObject({ code: 1, stderr: expect.stringContaining("Interrupted.") });
}, 25_000);

describe("serve", () => {
  test("after kill -9 a session continues, and is exported with no episode of its own", async () => {
    const { modelFlags, store, engine } = await prepareRun([]);
    const first = await startServe(modelFlags);
    const session = await openSession(first.url);
    const reply = await session.chat([user("go")]);
    first.child.kill("SIGKILL");
    await first.ended;

    await startServe([...modelFlags, "--port", new URL(first.url).port]);
    await session.chat([user("go"), reply, user("more")]);
    await ok(post(session.reward_info_url, { reward_info: { reward: 0.5 } }));
    expect(await exported(store)).toEqual([]);
    await session.finalize();
    const episodes = await exported(store);
    expect(episodes).toMatchObject([
      { episode_id: null, group_id: null, task_id: null, outcome: null, reward: 0.5, trajectories: [{}] },
    ]);
    expect(trainedCalls(episodes[0].trajectories, engine.calls)).toEqual([0, 1]);
  });

  test("with no admin key set, one is generated into the store, and never printed", async () => {
    const { modelFlags, store } = await prepareRun([]);
    const { url, printed, child, ended } = await startServe(modelFlags, { env: { ROLLCAGE_ADMIN_KEY: "" } });
    const key = readFileSync(join(store, "admin.key"), "utf8").trim();
    await ok(post(`${url}/sessions`, {}, { authorization: `Bearer ${key}` }));
    expect((await post(`${url}/sessions`, {}, admin)).status).toBe(401);
    expect([statSync(join(store, "admin.key")).mode & 0o777, printed.stderr.includes(key)]).toEqual([0o600, false]);
    child.kill("SIGTERM");
    expect((await ended).code).toBe(0);
  });

  test("a run on a separate gateway exports its rows after that gateway has gone, and is audited there", async () => {
    const { modelFlags, store, tasksPath, folder, engine } = await prepareRun(TASKS, SOLVE);
    const server = await startServe(modelFlags);
    const own = join(folder, "runner-store");
    expect((await cli(["run", "--tasks", tasksPath, "--gateway", server.url, "--store", own])).code).toBe(0);
    server.child.kill("SIGTERM");
    await server.ended;
    expect(
      trainedCalls(
        (await exported(own)).flatMap((each) => each.trajectories),
        engine.calls,
      ),
    ).toHaveLength(4);
    expect(await cli(["audit", "--store", own])).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("add a --store for that one"),
    });
    expect(await cli(["audit", "--store", store])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("2 episodes"),
    });
  });
});

describe("the host", () => {
  test.each([
    ["is missing", {}, "needs Linux and bubblewrap"],
    [
      "cannot make namespaces",
      { bwrap: '#!/bin/sh\n[ "$1" = --help ] && exit; echo "bwrap: no permission" >&2; exit 1' },
      "bwrap: no permission",
    ],
  ])("when bubblewrap %s, nothing runs", async (_, programs, message) => {
    const { args, engine } = await prepareRun(TASKS);
    const path = scratch(programs);
    for (const name of Object.keys(programs)) chmodSync(join(path, name), 0o755);
    expect(await cli(args, { env: { PATH: path } })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(message),
    });
    expect(engine.calls).toEqual([]);
  });

  test("a Node in a private folder, as nvm installs it, can run the sidecar", async () => {
    const { args, folder } = await prepareRun([task()], SOLVE);
    copyFileSync(process.execPath, join(folder, "node"));
    expect(await cli(args, { node: join(folder, "node") })).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/Mean reward +1/),
    });
  });

  test("an ordinary user gets the same sandbox, with limits for each process", async ({ skip }) => {
    skip(
      process.getuid() !== 0,
      "only root can become another user; as an ordinary user, every other test covers this",
    );
    const uid = 54_321;
    const checks = `test -f done && test "$(ulimit -u) $(ulimit -d)" = "100 524288" && ! python3 -c 'bytearray(2**30)' && ! test -e /var`;
    const { args, folder, model } = await prepareRun([task(gradedBy(checks))], SOLVE);
    // A copy of the package, since the checkout can be in root's home.
    const modules = join(folder, "node_modules");
    for (const shipped of ["dist", "families", "presets"]) cpSync(shipped, join(folder, shipped), { recursive: true });
    copyFileSync("package.json", join(folder, "package.json"));
    copyFileSync(process.execPath, join(folder, "node"));
    cpSync("node_modules", modules, {
      recursive: true,
      filter: (path) => !/^node_modules\/(\.|@?node-llama-cpp|@biomejs|@?typescript|@?rolldown)/.test(path),
    });
    execFileSync("chown", ["-R", `${uid}:${uid}`, folder, model]);

    const options = {
      uid,
      gid: uid,
      cwd: folder,
      node: join(folder, "node"),
      bin: join(folder, "dist/src/cli/main.js"),
    };
    const { code, stdout, stderr } = await cli([...args, "--memory-mb", "512", "--max-processes", "100"], options);
    expect([code, stdout], stderr).toEqual([0, expect.stringMatching(/Mean reward +1/)]);
    expect(stderr).toContain("Note: this host gives us no cgroup");
  });
});
