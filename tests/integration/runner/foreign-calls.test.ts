// A program that the policy runs calls the model with a prompt of its own.
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadPreset } from "../../../runner/agents/load-preset.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { CALL_EVERY_PORT } from "../../support/foreign.js";
import { startTestGateway } from "../../support/gateway.js";
import { bash, textOf } from "../../support/model.js";
import { playOne, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

const prompts = ({ calls }) => calls.map(({ prompt }) => textOf(prompt));

test("under builtin, a program finds no URL, and the port refuses it in every dialect", async () => {
  const search = "echo urls=$(cat /proc/*/environ /proc/*/cmdline | grep -ac '127.0.0.[1]')";
  const policy = replies(bash(search), bash(`${CALL_EVERY_PORT}; touch done`));
  const { args, engine, store } = await prepareRun([task()], policy);
  const { stdout } = await cli(args);

  expect(prompts(engine)).toHaveLength(3);
  expect(prompts(engine).at(-1)).toMatch(/urls=0.*statuses=403,403,403,403/s);
  expect(await exported(store)).toMatchObject([{ outcome: "completed", reward: 1, trajectories: [{ num_turns: 3 }] }]);
  expect(stdout).toMatch(/Warnings +4 foreign_call/);
});

test("a program cannot open builtin's debugger", async () => {
  const gateway = await startTestGateway({
    policy: replies(bash("kill -USR1 $PPID; sleep 1; echo ports=$(grep -c ' 0A ' /proc/net/tcp)")),
  });
  await playOne(task(), { gateway });
  expect(prompts(gateway).at(-1)).toContain("ports=1");
});

/** Has two conversations, each on a new connection. Between them, a child repeats the first word for word. */
const AGENT = `import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:http";
async function ask(content, hostname) {
  const url = new URL(process.env.OPENAI_BASE_URL + "/chat/completions");
  const call = request(url, { method: "POST", agent: false, ...(hostname && { hostname }) });
  const [reply] = await once(call.end(JSON.stringify({ messages: [{ role: "user", content }] })), "response");
  await once(reply.resume(), "end");
}
await ask("First");
if (!process.argv[2]) {
  execFileSync(process.execPath, [process.argv[1], "child"]);
  await ask("Second", "::ffff:127.0.0.1");
  writeFileSync("done", "");
}`;

async function playPreset(fields, taskFields) {
  const { args, store } = await prepareRun([task(taskFields)], () => "Hi.");
  const preset = { files: { "agent.mjs": AGENT }, command: "node ~/agent.mjs; true", ...fields };
  const path = join(scratch({ "mine.yaml": JSON.stringify(preset) }), "mine.yaml");
  const { stdout } = await cli([...args, "--agent", path], { env: { ROLLCAGE_CACHE: scratch() } });
  const [{ reward, trajectories }] = await exported(store);
  return { reward, reasons: trajectories.map((row) => row.branch_reason).sort(), stdout };
}

test("with single_process, all the agent's conversations are trained, and a program's copy of one is not", async () => {
  const activate = `test -z "$OPENAI_BASE_URL"`;
  expect(await playPreset({ single_process: true }, { activate })).toEqual({
    reward: 1,
    reasons: ["new_conversation", null],
    stdout: expect.stringContaining("1 foreign_call"),
  });
});

test("with no such claim, the calls of all an agent's processes are trained", async () => {
  expect(await playPreset({})).toEqual({
    reward: 1,
    reasons: ["new_conversation", null, "resampled"],
    stdout: expect.not.stringContaining("foreign_call"),
  });
});

test("a preset inherits the claim along with the command", async () => {
  const claim = async (text) => (await loadPreset(join(scratch({ "p.yaml": text }), "p.yaml"))).single_process;
  expect(await claim("extends: codex\nenv: {A: b}")).toBe(true);
  expect(await claim("extends: codex\ncommand: plan; act")).toBe(false);
  expect(await claim("extends: codex\ncommand: act\nsingle_process: true")).toBe(true);
  expect(await claim("extends: codex\nsingle_process: false")).toBe(false);
});
