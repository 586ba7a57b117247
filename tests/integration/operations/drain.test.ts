import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { commandLine, descendants, eventually, exported, prepareRun, startCli, startServe } from "../../support/cli.js";
import { gate, trainedCalls } from "../../support/engine.js";
import { admin, ok, openSession, post, user, weightsOf } from "../../support/gateway.js";
import { refusal, startService } from "../../support/rollouts.js";
import { afterOneCall, nodeAgent, task } from "../../support/runner.js";

/** Longer than a test may take, so that a test fails if the drain waits for it. */
const PATIENT = ["--drain-timeout", "600"];
const SHUTTING_DOWN = "503 unavailable: the server is shutting down";
const SOLVER = ["--agent-command", afterOneCall("touch done")];
const ONE_AT_A_TIME = ["--concurrency", "1", "--setup-concurrency", "1"];

async function terminate({ child, printed }) {
  child.kill("SIGTERM");
  await eventually(() => expect(printed.stderr).toContain("Draining"));
}

/** A gateway with one call that the engine holds. */
async function busyGateway(flags) {
  const run = await prepareRun([]);
  const server = await startServe([...run.modelFlags, ...flags]);
  const [session, hold] = [await openSession(server.url), gate()];
  run.engine.script({ text: "Late.", hold });
  // The cut can come after a keep-alive has sent the headers.
  const reply = session
    .request([user("go")])
    .then((response) => response.json())
    .catch(() => "cut");
  await eventually(() => expect(run.engine.calls).toHaveLength(1));
  const restart = () => startServe([...run.modelFlags, "--port", new URL(server.url).port]);
  return { ...run, ...server, session, hold, reply, restart };
}

describe("a gateway", () => {
  test("delivers the call under way, refuses new work, and can still close a session", async () => {
    const server = await busyGateway(PATIENT);
    const { url, session, engine } = server;
    const other = await openSession(url);
    await terminate(server);
    for (const refused of [fetch(`${url}/health`), post(`${url}/sessions`, {}, admin), other.request([user("new")])])
      expect(await refusal(refused)).toBe(SHUTTING_DOWN);
    await ok(post(other.reward_info_url, { reward_info: { reward: 1 } }));
    expect(await other.finalize()).toMatchObject({ reward: 1 });

    server.hold.open();
    expect((await server.reply).choices[0].message.content).toBe("Late.");
    expect((await server.ended).code).toBe(0);
    await server.restart();
    expect(trainedCalls((await session.finalize()).trajectories, engine.calls)).toEqual([0]);
  });

  test.each([
    ["its time has passed", ["--drain-timeout", "0.1"], () => {}],
    ["it is paused", PATIENT, ({ url }) => weightsOf(url).pause()],
    ["a parent holds its input", ["--until-eof"], () => {}],
  ])("when %s, it leaves, and the lost call is a fault of ours", async (_, flags, prepare) => {
    const server = await busyGateway(flags);
    await prepare(server);
    server.child.kill("SIGTERM");
    const { code, stderr } = await server.ended;
    expect([code, stderr.includes("Draining")]).toEqual([0, flags[0] !== "--until-eof"]);
    expect((await server.reply).choices).toBeUndefined();
    await server.restart();
    expect((await server.session.status()).faults).toMatchObject([{ code: "gateway_failed", recovered: false }]);
  });

  test("a later signal ends a drain at once", async () => {
    const server = await busyGateway(PATIENT);
    await terminate(server);
    await eventually(() => {
      server.child.kill("SIGTERM");
      expect(server.child.exitCode).toBe(1);
    });
  });

  test("an agent that shrugs off a draining shard's refusal gets no reward", async () => {
    const server = await busyGateway(PATIENT);
    const agent = nodeAgent(`await ask(); await ask("more"); fs.writeFileSync("done", "");`);
    const { tasksPath, folder } = await prepareRun([task()]);
    const [store, hold] = [join(folder, "runner"), gate()];
    server.engine.script({ text: "First.", hold });
    const flags = ["--gateway", server.url, "--store", store, "--agent-command", agent, "--retries", "0"];
    const runner = startCli(["run", "--tasks", tasksPath, ...flags]);
    await eventually(() => expect(server.engine.calls).toHaveLength(2));
    await terminate(server);
    hold.open();
    await eventually(async () => expect(runner.printed.stderr).toContain("gateway_failed"));
    await runner.ended;
    expect(await exported(store)).toMatchObject([{ outcome: "gateway_failed", reward: null }]);
  });
});

describe("a run", () => {
  test("lets its episode end, and starts neither a waiting one nor a retry", async () => {
    const tasks = [task({ id: "good" }), task({ id: "failing" }), task({ id: "ready" }), task({ id: "waiting" })];
    const { args, engine, store } = await prepareRun(tasks);
    const hold = gate();
    engine.script({ text: "Done.", hold }, { status: 400, holdHeaders: hold });
    const run = startCli([...args, ...SOLVER, ...PATIENT, "--concurrency", "2", "--setup-concurrency", "1"]);
    await eventually(() => expect(engine.calls).toHaveLength(2));
    await terminate(run);
    hold.open();
    expect(await run.ended).toMatchObject({ code: 1, stdout: expect.stringContaining("1 not started") });
    expect((await exported(store)).map(({ reward, attempt }) => `${reward} at ${attempt}`).sort()).toEqual([
      "1 at 1",
      "1 at 1",
      "null at 1",
    ]);
  });

  test("scores no agent that the same SIGTERM has reached, as under Slurm or systemd", async () => {
    const { args, store } = await prepareRun([task()]);
    const { child, ended } = startCli([...args, "--agent-command", afterOneCall("sleep 600"), ...PATIENT]);
    await eventually(() => expect(descendants(child.pid).map(commandLine)).toContain("sleep 600 "));
    // The shell's kill goes on past a process that has already ended.
    spawnSync("sh", ["-c", `kill -TERM ${child.pid} ${descendants(child.pid).join(" ")}`]);
    await ended;
    expect(await exported(store)).toMatchObject([{ reward: null, attempt: 1 }]);
  });
});

test("a service delivers the group that ends in its drain, and keeps the one that it cut short", async () => {
  const service = await startService([...SOLVER, ...ONE_AT_A_TIME, ...PATIENT]);
  const { url, engine, submit, send } = service;
  const hold = gate();
  engine.script({ text: "Done.", hold });
  await submit("ending");
  await submit("cut", { n: 3 });
  const [ending, cut] = [service.wait("ending"), send("/receive", { ids: ["cut"], wait_s: 60 })];
  await eventually(() => expect(engine.calls).toHaveLength(1));
  await terminate(service);
  for (const refused of [fetch(`${url}/health`), send("", { id: "new", task_id: "t" })])
    expect(await refusal(refused)).toBe(SHUTTING_DOWN);

  hold.open();
  expect((await ending).episodes).toMatchObject([{ reward: 1 }]);
  expect(await refusal(cut)).toBe(SHUTTING_DOWN);
  expect((await service.ended).code).toBe(0);
  expect(engine.calls).toHaveLength(2);
  const { wait } = await service.start();
  expect((await wait("cut")).episodes).toMatchObject(Array(3).fill({ reward: 1, attempt: 1 }));
});
