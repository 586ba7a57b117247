import { onTestFinished } from "vitest";
import { builtinAgent, commandAgent } from "../../runner/agents/agent.js";
import { GatewayClient } from "../../runner/gateways/client.js";
import { gradeTask } from "../../runner/graders/index.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import { taskSchema } from "../../runner/loaders/task-schema.js";
import { createLocalProvider } from "../../runner/sandbox/local/local.js";
import { Sandbox } from "../../runner/sandbox/sandbox.js";
import { runEpisodes } from "../../runner/schedule/pipeline.js";
import { Stages } from "../../runner/schedule/stages.js";
import { planEpisodes } from "../../runner/task/episodes.js";
import { CONTEXT } from "./engine.js";
import { ADMIN_KEY, startTestGateway } from "./gateway.js";
import { scratch } from "./scratch.js";
import { NO_VERIFIERS } from "./verifiers.js";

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

/** Runs tasks through the real pipeline, gateway, tunnel and sandbox. Gives every attempt, in the order they ended. */
export async function play(
  tasks,
  { command, policy, gateway, gatewayUrl, sandbox, n = 1, retries = 0, stages, ...settings } = {},
) {
  const client = new GatewayClient(
    gatewayUrl ?? (gateway ?? (await startTestGateway({ policy }))).url,
    ADMIN_KEY,
    never,
  );
  const ledger = new Ledger(scratch(), "write");
  onTestFinished(() => client.close().then(() => ledger.close()));
  ledger.addRun("run", {});
  const attempts = [];
  await runEpisodes(
    planEpisodes(
      "run",
      [tasks].flat().map((each) => taskSchema.parse(each)),
      n,
    ),
    {
      settings: {
        agent: command ? commandAgent(command) : builtinAgent,
        model: { contextLength: CONTEXT, maxTokens: null, supportsTools: true },
        trainAuxiliary: false,
        provider: settings.provider ?? (await localProvider(sandbox)),
        grader: gradeTask,
        verifiers: NO_VERIFIERS,
        toolbox: { host: [] },
        sampling: { temperature: 1, top_p: 1, top_k: -1, max_tokens: null },
        limits: { turns: 20, tokens: null },
        setupTimeoutS: 60,
        maxDiffMb: 16,
        freshGrading: false,
        agentTimeoutS: 60,
        cancel: never,
        ...settings,
      },
      stages: stages ?? new Stages({ setup: 2, agent: 2, grading: 2 }),
      ledger,
      gateways: [client],
      sharesStore: true,
      retries,
      onAttempt: (episode, result) => attempts.push({ ...result, taskId: episode.task.id }),
    },
  );
  return attempts;
}

export const playOne = async (each, options) => (await play(each, options)).at(-1);
export const rewardsById = (attempts) => Object.fromEntries(attempts.map(({ taskId, reward }) => [taskId, reward]));
