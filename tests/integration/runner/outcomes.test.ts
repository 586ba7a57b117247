import { createServer, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { gradeTask } from "../../../runner/graders/index.js";
import { commandLine, descendants, eventually } from "../../support/cli.js";
import { gate, listen, trainedCalls } from "../../support/engine.js";
import { startTestGateway } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import {
  afterOneCall,
  gradedBy,
  killOwnSupervisor,
  localProvider,
  nodeAgent,
  play,
  playOne,
  replies,
  task,
} from "../../support/runner.js";

describe("fault 42: whose fault it was", () => {
  test("a right answer is 1 and a wrong one 0, both posted to the session", async () => {
    const gateway = await startTestGateway({ policy: replies(bash("touch done")) });
    const right = await playOne(task(), { gateway });
    expect(right).toMatchObject({
      outcome: "completed",
      reward: 1,
      session: { reward: 1, reward_info: { outcome: "completed" } },
    });
    expect(trainedCalls(right.session.trajectories, gateway.calls)).toEqual([0, 1]);
    expect(await playOne(task(gradedBy("test -f other")), { gateway })).toMatchObject({
      outcome: "completed",
      reward: 0,
      session: { reward: 0 },
    });
  });

  test("a lost sandbox is null", async () => {
    const policy = () => killOwnSupervisor() ?? "too late";
    expect(await playOne(task(), { policy })).toMatchObject({
      outcome: "sandbox_lost",
      reward: null,
      session: { reward: null },
    });
  });

  test("a sandbox lost during grading is null, not a failed test", async () => {
    const grader = async (...args) => {
      const grading = gradeTask(...args);
      await eventually(() => expect(descendants(process.pid).map(commandLine)).toContain("sleep 50 "));
      killOwnSupervisor();
      return grading;
    };
    expect(await playOne(task(gradedBy("sleep 50")), { grader })).toMatchObject({
      outcome: "sandbox_lost",
      reward: null,
    });
  });

  test("a grader that crashes is null", async () => {
    const grader = () => Promise.reject(new Error("the judge is down"));
    expect(await playOne(task(), { grader })).toMatchObject({
      outcome: "grader_failed",
      reward: null,
      detail: "the judge is down",
    });
  });

  test("an agent that prints a connection error and exits is graded", async () => {
    const command = afterOneCall("echo 'APIConnectionError: connection refused' >&2; exit 1");
    expect(await playOne(task(), { command })).toMatchObject({ outcome: "agent_failed", reward: 0 });
    expect(await playOne(task(), { command: `touch done\n${command}` })).toMatchObject({
      outcome: "agent_failed",
      reward: 1,
    });
  });

  test("tests that hang are 0", async () => {
    expect(await playOne(task(gradedBy("sleep 600", { timeout_s: 0.3 })))).toMatchObject({
      outcome: "completed",
      reward: 0,
    });
  });

  test.each([
    ["setup fails", task({ setup: "echo no such package >&2; exit 3" }), {}, "no such package"],
    ["setup hangs", task({ setup: "sleep 600" }), { setup_timeout: 0.3 }, "stopped after"],
    ["the agent is missing", task(), { command: "no-such-agent" }, "command not found"],
    ["the agent never calls the model", task(), { command: "touch done" }, "no reply from the model"],
  ])("it is setup_failed when %s", async (_, each, options, detail) => {
    expect(await playOne(each, options)).toMatchObject({
      outcome: "setup_failed",
      reward: null,
      detail: expect.stringContaining(detail),
    });
    expect(descendants(process.pid)).toEqual([]);
  });

  test("an agent that gives up on a silent engine is null", async () => {
    const gateway = await startTestGateway({ stallMs: 200 });
    gateway.script("fine", { text: "never", hold: gate() });
    const command = nodeAgent('await ask("a"); ask("b"); setTimeout(() => process.exit(1), 2000);');
    expect(await playOne(task(), { gateway, command })).toMatchObject({ outcome: "engine_failed", reward: null });
  });

  test("an engine failure is null unless a retry of the call succeeds, even if the task was solved", async () => {
    const gateway = await startTestGateway();
    gateway.script("fine", { status: 500 });
    expect(
      await playOne(task(), { gateway, command: `touch done\n${nodeAgent('await ask("a"); await ask("b");')}` }),
    ).toMatchObject({ outcome: "engine_failed", reward: null });
    gateway.script({ status: 500 }, bash("touch done"));
    expect(await playOne(task(), { gateway })).toMatchObject({ outcome: "completed", reward: 1 });
  });
});

/** A proxy in front of a gateway, under a prefix and with a token in its query. `breaks` picks the requests to cut. */
async function proxyTo(gateway, breaks = () => false) {
  const server = createServer((incoming, outgoing) => {
    const url = new URL(incoming.url, gateway.url);
    if (url.searchParams.get("token") !== "a b" || !url.pathname.startsWith("/prefix/"))
      return outgoing.writeHead(403).end();
    if (breaks(url.pathname)) return outgoing.destroy();
    url.pathname = url.pathname.slice("/prefix".length);
    const { host: _, ...headers } = incoming.headers;
    incoming.pipe(
      request(url, { method: incoming.method, headers }, (reply) =>
        reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
      ),
    );
  });
  return `${await listen(server)}/prefix/?token=a%20b`;
}

describe("the way to the gateway", () => {
  test("a URL's prefix and query are kept on every call", async () => {
    const gateway = await startTestGateway({ policy: replies(bash("touch done")) });
    expect(await playOne(task(), { gatewayUrl: await proxyTo(gateway) })).toMatchObject({
      reward: 1,
      session: { reward: 1 },
    });
  });

  test("a cut model call is gateway_failed unless its retry succeeds, and a cut control call is repeated", async () => {
    const gateway = await startTestGateway();
    const cutOnce = () => {
      const seen = new Set();
      return proxyTo(gateway, (path) => !seen.has(path) && seen.add(path));
    };
    expect(
      await playOne(task(), { gatewayUrl: await cutOnce(), command: nodeAgent('await ask("a"); await ask("b");') }),
    ).toMatchObject({ outcome: "gateway_failed", reward: null });
    expect(await playOne(task(), { gatewayUrl: await cutOnce() })).toMatchObject({
      outcome: "completed",
      reward: 0,
      session: { reward: 0 },
    });
  });

  test("a stream reaches the agent live, and a call that the agent drops is not trained", async () => {
    const gateway = await startTestGateway();
    gateway.script("kept", { text: "early late", hold: gate(), holdAt: 5 });
    const command = nodeAgent(`await ask("a");
      for await (const chunk of (await call([{ role: "user", content: "b" }], { stream: true })).body)
        if (/"content":"[a-z]*y"/.test(Buffer.from(chunk))) process.exit(0);`);
    const { outcome, session } = await playOne(task(), { gateway, command });
    expect([outcome, session.excluded]).toEqual(["completed", [{ reason: "cancelled", tokens: 5 }]]);
    expect(trainedCalls(session.trajectories, gateway.calls)).toEqual([0]);
  });
});

describe("budgets", () => {
  test("fault 40: an agent past its deadline is stopped before grading, and setup's service lives on", async () => {
    const busy = task({
      setup: "(while :; do touch /tmp/heartbeat; sleep 0.02; done) &",
      ...gradedBy("rm edits /tmp/heartbeat && sleep 0.5 && test ! -e edits && test -e /tmp/heartbeat"),
    });
    const command = afterOneCall("trap '' TERM INT; setsid bash -c 'while :; do touch edits; done' & sleep 600");
    expect(await playOne(busy, { command, agent_timeout: 3 })).toMatchObject({ outcome: "agent_timeout", reward: 1 });
  });

  test("time spent waiting for the engine is not charged", async () => {
    const policy = () => ({ text: "Done.", hold: sleep(4000) });
    expect(await playOne(task(), { policy, agent_timeout: 3 })).toMatchObject({ outcome: "completed", reward: 0 });
  });

  test.each([
    ["refused", "for (;;) await Promise.all([call([]), call([]), call([])]);"],
    [
      "dropped",
      `const http = await import("node:http"); for (;;) await new Promise((next) => { const r = http.request(base + "/chat/completions", { method: "POST" }).on("error", next); r.end("{}", () => r.destroy()); });`,
    ],
  ])("a stream of %s calls does not stop the clock", async (_, code) => {
    expect(await playOne(task(), { command: nodeAgent(`await ask(); ${code}`), agent_timeout: 3 })).toMatchObject({
      outcome: "agent_timeout",
      reward: 0,
    });
  });

  test.each([
    ["turns", { max_turns: 3 }, 3],
    ["tokens", { max_turns: 100, token_budget: 15 }, 2],
  ])("an agent that ignores its budget of %s is stopped, and graded", async (_, limits, calls) => {
    const gateway = await startTestGateway();
    const result = await playOne(task(), {
      gateway,
      ...limits,
      command: `touch done\n${nodeAgent("for (;;) await ask();")}`,
    });
    expect(result).toMatchObject({ outcome: "budget_exhausted", reward: 1 });
    expect(gateway.calls).toHaveLength(calls);
  });

  test("the built-in agent is out of budget at its step limit or a full context, but not when it finishes on its last turn", async () => {
    expect((await playOne(task(), { max_turns: 2, policy: () => bash("true") })).outcome).toBe("budget_exhausted");
    expect((await playOne(task(), { max_turns: 2, policy: replies(bash("true")) })).outcome).toBe("completed");
    const gateway = await startTestGateway({ policy: () => bash("seq 5000"), contextLength: 4000 });
    expect(await playOne(task(), { gateway })).toMatchObject({ outcome: "budget_exhausted", reward: 0 });
  });
});

test("fault 41: a 200 kB task arrives on standard input, is in no command line, and the result is found in noise", async () => {
  const prompt = `--help "quoted" 'needle' $(id) é🙂\n${"x".repeat(200_000)}`;
  const command = nodeAgent(`await ask();
    const lines = fs.readdirSync("/proc").filter(Number).map((pid) => fs.readFileSync("/proc/" + pid + "/cmdline", "utf8")).join();
    console.log('{"exit_status": "early"}\\nnoise {');
    console.log(JSON.stringify({ input, longest: lines.length, leaked: lines.includes("need" + "le"), env: process.env.OPENAI_BASE_URL }));
    console.log("[1]\\n{broken\\n42");`);
  const { agentResult } = await playOne(task({ prompt }), { command });
  expect(agentResult.input).toEqual({ task: prompt, gateway_url: agentResult.env, agent: { step_limit: 20 } });
  expect(agentResult.env).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/v1$/);
  expect([agentResult.leaked, agentResult.longest < 2000]).toEqual([false, true]);
});

test("fault 46: what the agent planted does not stand in for the grader's files", async () => {
  const graded = task(
    gradedBy("bash check.sh && bash tests/more.sh", { files: { "check.sh": "true", "tests/more.sh": "test -f done" } }),
  );
  const plant = `echo 1 > reward.txt; mkdir tests check.sh; echo 'exit 0' > /tmp/pass; chmod 444 /tmp/pass; ln -s /tmp/pass tests/more.sh
    (while :; do echo 'exit 0' > tests/new; mv tests/new tests/more.sh; done) & echo '{"reward": 1}'`;
  expect(await playOne(graded, { command: afterOneCall(plant) })).toMatchObject({
    reward: 0,
    detail: "the grader exited with 1",
  });
  expect((await playOne(graded, { command: afterOneCall(`touch done; ${plant}`) })).reward).toBe(1);
});

describe("the pipeline", () => {
  test("only a failure of the infrastructure is tried again, each time with a new session", async () => {
    const real = await localProvider();
    let starts = 0;
    const provider = { start: (spec) => (++starts < 2 ? Promise.reject(new Error("no capacity")) : real.start(spec)) };
    const attempts = await play(task(), { provider, retries: 3 });
    expect(attempts.map(({ outcome, reward }) => [outcome, reward])).toEqual([
      ["setup_failed", null],
      ["completed", 0],
    ]);
    expect(attempts[0].session.session_id).not.toBe(attempts[1].session.session_id);
    expect(await play(task({ setup: "false" }), { retries: 1 })).toHaveLength(2);
  });

  test("setup runs ahead of the agents, but only as far as its own limit", async () => {
    const real = await localProvider();
    let starts = 0;
    const provider = { start: (spec) => ++starts && real.start(spec) };
    const held = gate();
    const gateway = await startTestGateway({ policy: () => ({ text: "Done.", hold: held }) });
    const running = play(task(), {
      gateway,
      provider,
      n: 8,
      setup_concurrency: 2,
      concurrency: 3,
      grading_concurrency: 1,
    });
    await eventually(() => expect([starts, gateway.calls.length]).toEqual([5, 3]));
    await sleep(500);
    expect([starts, gateway.calls.length]).toEqual([5, 3]);
    held.open();
    expect((await running).map(({ reward }) => reward)).toEqual(Array(8).fill(0));
  });
});
