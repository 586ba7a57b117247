import { expect, onTestFinished } from "vitest";
import { GatewayClient } from "../../runner/gateways/client.js";
import { singleGateway } from "../../runner/gateways/gateways.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import { createLocalProvider } from "../../runner/sandbox/kinds/local/local.js";
import { Sandbox } from "../../runner/sandbox/sandbox.js";
import { planGroups } from "../../runner/task/episodes.js";
import { plainContext } from "../../src/app/context.js";
import { buildRunner } from "../../src/app/runner.js";
import { buildScheduler, sessionSettings } from "../../src/app/scheduler.js";
import { COMMANDS } from "../../src/settings/commands.js";
import { resolveConfig } from "../../src/settings/resolve.js";
import { commandLine, descendants } from "./cli.js";
import { CONTEXT } from "./engine.js";
import { ADMIN_KEY, startTestGateway } from "./gateway.js";
import { scratch } from "./scratch.js";

export const never = new AbortController().signal;

export const task = (fields = {}) => ({
  id: "t",
  prompt: "Make the file done.",
  grader: { kind: "command", command: "test -f done" },
  ...fields,
});
export const gradedBy = (command, more) => ({ grader: { kind: "command", command, ...more } });

/** Plays these replies in order in each conversation, and then says that it is done. */
export const replies =
  (...texts) =>
  (prompt) =>
    texts[prompt.split("<|im_start|>assistant").length - 2] ?? "Done.";

/** Shell text for an agent that runs this JavaScript. It has `input`, `base`, `call(messages)` and `ask()`. */
export const nodeAgent = (code) => `cat > /tmp/agent.mjs <<'END_OF_AGENT'
import * as fs from "node:fs";
const input = JSON.parse(Buffer.from(fs.readFileSync(0, "utf8"), "base64"));
const base = input.gateway_url;
const call = (messages, more) => fetch(base + "/chat/completions", { method: "POST", body: JSON.stringify({ messages, ...more }) });
const ask = async (content = "hi") => (await call([{ role: "user", content }])).json();
${code}
END_OF_AGENT
/rollcage/bin/node /tmp/agent.mjs`;

/** An agent that calls the model once, and then runs shell text. */
export const afterOneCall = (script) => `${nodeAgent("await ask();")}\n${script}`;

export async function localProvider(options) {
  const provider = await createLocalProvider({
    memoryMb: 1024,
    diskMb: 64,
    maxProcesses: 256,
    mounts: [],
    privatePaths: [],
    ...options,
  });
  onTestFinished(() => provider.close());
  return provider;
}

export async function openSandbox({ workdir = "/workspace", ...options } = {}) {
  const sandbox = await Sandbox.create(await localProvider(options), { workdir, image: null });
  onTestFinished(() => sandbox.destroy());
  return { sandbox, sh: (script, more) => sandbox.run(script, { stop: never, ...more }) };
}

export function killOwnSupervisor(runner = process.pid) {
  const pids = descendants(runner).filter((pid) =>
    commandLine(pid).startsWith("/rollcage/bin/node /rollcage/sidecar.cjs supervise"),
  );
  expect(pids).toHaveLength(1);
  process.kill(pids[0], "SIGKILL");
}

const FLAGS = {
  ...{ retries: 0, max_turns: 20, setup_timeout: 60, agent_timeout: 60 },
  ...{ setup_concurrency: 2, concurrency: 2, grading_concurrency: 2 },
};

const DOUBLES = ["agent", "grader", "verifiers", "toolbox"];

/**
 * Runs tasks through the runner and scheduler that the commands build, and a real gateway, tunnel and sandbox. Other options
 * are `DOUBLES`, which replace that part of the runner, or flags of `run`. Gives every attempt, in the order they ended.
 */
export async function play(
  tasks,
  {
    command,
    provider,
    sandbox,
    policy,
    gateway,
    gatewayUrl,
    announcedContext = CONTEXT,
    seesImages,
    cancel,
    ...others
  } = {},
) {
  const [doubles, flags] = [{}, { ...FLAGS, agent_command: command, store: scratch() }];
  for (const [key, value] of Object.entries(others)) {
    if (value !== undefined) (DOUBLES.includes(key) ? doubles : flags)[key] = value;
    expect([...DOUBLES, ...Object.keys(COMMANDS.run)]).toContain(key);
  }
  const config = await resolveConfig(COMMANDS.run, undefined, flags);
  const url = gatewayUrl ?? (gateway ?? (await startTestGateway({ policy }))).url;
  const context = plainContext(cancel);
  onTestFinished(() => context.cleanup.close(expect.fail));
  const runner = await buildRunner(config, context, { provider: provider ?? (await localProvider(sandbox)) });
  const ledger = context.cleanup.own(new Ledger(config.store, "write"));
  ledger.addRun("run", {});
  const client = context.cleanup.own(new GatewayClient(url, ADMIN_KEY, never));
  const attempts = [];
  const scheduler = buildScheduler(config, {
    runner: { ...runner, ...doubles },
    gateways: singleGateway(client),
    info: { context_length: announcedContext, supports_tools: true, images: seesImages },
    ledger,
    draining: context.draining,
    onAttempt: (episode, result) => attempts.push({ ...result, taskId: episode.task.id }),
  });
  const parsed = [tasks].flat().map((each) => taskSchema.parse(each));
  await scheduler.run(planGroups("run", parsed, { ...sessionSettings(config), n: config.n }), context.cancel);
  for (const attempt of attempts) attempt.session &&= await client.finalize(attempt.session.session_id);
  return attempts;
}

export const playOne = async (each, options) => (await play(each, options)).at(-1);
export const rewardsById = (attempts) => Object.fromEntries(attempts.map(({ taskId, reward }) => [taskId, reward]));
