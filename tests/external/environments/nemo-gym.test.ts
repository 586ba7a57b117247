// Whole episodes against the resources servers that the nemo-gym package ships.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { resolve } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { freePort } from "../../support/free-port.js";
import { textOf, toolCall } from "../../support/model.js";
import { counterRow, taskOfRow, verifiersAt } from "../../support/nemo-gym.js";
import { playOne, replies } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const VENV = resolve(".venv/nemo_gym");
const COUNTER = ["example_session_state_mgmt", "StatefulCounterResourcesServer"];
/** For the trackers and the hub client that Gym imports. */
const OFFLINE = { MLFLOW_DISABLE_TELEMETRY: "true", DO_NOT_TRACK: "1", WANDB_MODE: "disabled", HF_HUB_OFFLINE: "1" };

const rowsIn = (path) =>
  readFileSync(path, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
const examplesOf = (name) =>
  rowsIn(`${VENV}/lib/python3.13/site-packages/resources_servers/${name}/data/example.jsonl`);
const ROWS = process.env.NEMO_GYM_COUNTER
  ? rowsIn(process.env.NEMO_GYM_COUNTER)
  : [1, 2, 3, 4, 5].map((at) => counterRow(7 * at, 20 + at, 30 + at));
const add = (count) => toolCall("increment_counter", { count });

async function startGym([module, name], givenPort) {
  const [port, home] = [givenPort ?? (await freePort()), scratch()];
  const child = spawn(
    `${VENV}/bin/python`,
    [resolve("tests/external/environments/gym_server.py"), module, name, port],
    {
      cwd: home,
      env: { HOME: home, ...OFFLINE },
      stdio: ["ignore", "ignore", "inherit"],
    },
  );
  const exited = once(child, "exit");
  const kill = () => Promise.all([child.kill("SIGKILL"), exited]);
  onTestFinished(kill);
  const url = `http://127.0.0.1:${port}`;
  await Promise.race([
    vi.waitFor(() => fetch(`${url}/health`), { timeout: 240_000, interval: 200 }),
    exited.then(() => expect.fail("the server ended")),
  ]);
  return { url, port, kill };
}

test("the counter's rows score 1 for the right calls and 0 for wrong ones, twenty episodes at a time", async () => {
  const { url } = await startGym(COUNTER);
  expect(ROWS).toHaveLength(5);
  for (const [slip, reward] of [
    [0, 1],
    [1, 0],
  ]) {
    // No episode gets its second reply until all twenty have made their first call.
    let [waiting, release] = [0];
    const allHaveCalled = new Promise((resolve) => {
      release = resolve;
    });
    const policy = async (prompt) => {
      const [a, b] = prompt.split("<|im_start|>user\n")[1].match(/\d+/g).map(Number);
      const reply = replies(add(a), add(b + slip), toolCall("get_counter_value", {}))(prompt);
      if (prompt.split("<|im_start|>assistant").length === 3) {
        if (++waiting === 20) release();
        await allHaveCalled;
      }
      return reply;
    };
    const { args, store, engine } = await prepareRun(ROWS, policy);
    const flags = ["--agent", "builtin", "--resources-server", url, "-n", "4", "--concurrency", "20"];
    const { code, stderr } = await cli([...args, ...flags]);
    expect(code, stderr).toBe(0);
    const episodes = await exported(store);
    expect(episodes.map((episode) => [episode.outcome, episode.reward])).toEqual(Array(20).fill(["completed", reward]));
    const seen = engine.calls.flatMap(({ prompt }) => textOf(prompt).match(/<result>\{"count":(\d+)\}/)?.[1] ?? []);
    expect(seen.sort()).toEqual(ROWS.flatMap((row) => Array(4).fill(String(row.expected_count + slip))).sort());
  }
});

test("bad arguments are the policy's, and a lost cookie, a restart or a dead server is not", async () => {
  const first = await startGym(COUNTER);
  const task = taskOfRow(counterRow(3, 1, 2));
  const right = replies(add(1), add(2));
  const run = async (policy, url = first.url) => {
    const { outcome, reward } = await playOne(task, { verifiers: verifiersAt(url), policy, agent_timeout: 600 });
    return [outcome, reward];
  };
  const beforeLastReply = (event) => async (prompt) => {
    if (right(prompt) === "Done.") await event();
    return right(prompt);
  };
  expect(await run(replies(add("many"), toolCall("seed_session", { initial_count: 6 })))).toEqual(["completed", 0]);
  expect(await run(replies(add("many"), add("\ud800"), add(3)))).toEqual(["completed", 1]);

  const dropsCookie = createServer((incoming, outgoing) => {
    const { cookie, ...rest } = incoming.headers;
    const options = { method: "POST", headers: incoming.url === "/verify" ? rest : incoming.headers };
    incoming.pipe(
      request(first.url + incoming.url, options, (answer) =>
        answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers)),
      ),
    );
  });
  expect(await run(right, await listen(dropsCookie))).toEqual(["grader_failed", null]);

  let second = first;
  const restart = async () => {
    await first.kill();
    second = await startGym(COUNTER, first.port);
  };
  expect(await run(beforeLastReply(restart))).toEqual(["grader_failed", null]);
  expect(await run(right)).toEqual(["completed", 1]);
  expect(await run((prompt) => second.kill().then(() => right(prompt)))).toEqual(["tool_failed", null]);
  expect(await run(right)).toEqual(["setup_failed", null]);
});

test("a verifier that reads the calls gets them, and a call that makes it raise scores 0", async () => {
  const verifiers = verifiersAt((await startGym(["example_multi_step", "ExampleMultiStepResourcesServer"])).url);
  const [row] = examplesOf("example_multi_step");
  const run = (args) =>
    playOne(taskOfRow(row), { verifiers, policy: replies(toolCall("extract_synonym_values", args)) });
  expect(await run({ synonym_values: row.expected_synonym_values })).toMatchObject({ reward: 1 });
  expect(await run({ synonym_values: [] })).toMatchObject({ reward: 0 });
  expect(await run({ other: 1 })).toMatchObject({ reward: 0, logs: { grading: expect.stringContaining("KeyError") } });
});

test("a reward's components become its parts", async () => {
  const name = "example_tool_call_multireward";
  const verifiers = verifiersAt((await startGym([name, "ToolCallMultiRewardResourcesServer"])).url);
  const [row] = examplesOf(name);
  const policy = replies(toolCall(row.expected_call.name, row.expected_call.arguments));
  expect(await playOne(taskOfRow(row), { verifiers, policy, max_turns: 1 })).toMatchObject({
    reward: 3,
    parts: { correctness: 1, schema_valid: 1, format: 1 },
  });
});

test("a verifier that reads the reply gets its text, and not its reasoning", async () => {
  const verifiers = verifiersAt((await startGym(["mcqa", "MCQAResourcesServer"])).url);
  const row = {
    responses_create_params: { input: "Which is a mammal? A: trout. B: whale. Box your letter." },
    options: [{ A: "trout" }, { B: "whale" }],
    expected_answer: "B",
  };
  const run = async (thought, said) =>
    (
      await playOne(taskOfRow(row), {
        verifiers,
        policy: replies(`<think>\\boxed{${thought}}</think>\\boxed{${said}}`),
      })
    ).reward;
  expect([await run("A", "B"), await run("B", "A")]).toEqual([1, 0]);
});

test("rows with earlier turns are played whole, and a verifier gets only the policy's reply", async () => {
  const verifiers = verifiersAt((await startGym(["mrcr", "MRCRResourcesServer"])).url);
  for (const row of examplesOf("mrcr")) {
    const hasAll = (prompt) => row.responses_create_params.input.every(({ content }) => prompt.includes(content));
    const policy = (prompt) => (hasAll(prompt) ? row.expected_answer : "A turn is missing.");
    expect(await playOne(taskOfRow(row), { verifiers, policy })).toMatchObject({ reward: 1 });
  }
});
