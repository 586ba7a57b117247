// Real agents in real sandboxes, with a scripted policy behind the gateway.
import { readdirSync } from "node:fs";
import { expect } from "vitest";
import { auditRows } from "../../../gateway/tree/audit.js";
import { buildAgent } from "../../../src/app/agent.js";
import { AGENTS } from "../../support/agents.js";
import { trainedCalls } from "../../support/engine.js";
import { startTestGateway } from "../../support/gateway.js";
import { textOf } from "../../support/model.js";
import { gradedBy, never, playOne, task } from "../../support/runner.js";

export { AGENTS };

/** AGENTS=a,b narrows a run down. */
export const isChosen = (name) => (process.env.AGENTS?.split(",") ?? [name]).includes(name);
export const among = (table) => Object.entries(table).filter(([name]) => isChosen(name));
export const chosen = Object.keys(AGENTS).filter(isChosen);

export const PROMPT = `-- add.sh subtracts. Make it add: "2 3" gives 5, $(not run) {{ 1 + 1 }} é 🙂\n\nMarker 4f9d2c.`;
export const BUG = task({
  prompt: PROMPT,
  files: { "add.sh": "echo $(($1 - $2))\n" },
  setup: "git init -q . && git add . && git -c user.name=test -c user.email=test@example.com commit -qm start",
  ...gradedBy('test "$(sh add.sh 2 3)" = 5'),
});
export const FIX = "echo 'echo $(($1 + $2))' > add.sh";

/** The host's own interpreters, which the sandbox is made to lack. */
export const INTERPRETERS = ["/usr/bin", "/usr/local/bin"].flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => /^(python3(\.\d+)?|node)$/.test(name))
    .map((name) => `${folder}/${name}`),
);

export const thinking = (step, reply) => `<think>\nThis is step ${step}.\n</think>\n\n${reply}`;

/** Gives these replies in order, whatever is asked. A function is called with the prompt. */
export function inOrder(replies) {
  let step = 0;
  return (prompt) => {
    const reply = replies[step++] ?? "There is no more in the script.";
    return typeof reply === "function" ? reply(prompt) : typeof reply === "string" ? thinking(step, reply) : reply;
  };
}

/** Plays an episode, and checks its rows against both the engine's memory and the audit. */
export async function playAgent(
  name,
  policy,
  { preset = name, contextLength = 300_000, hidden = [], task: played = BUG, ...options } = {},
) {
  const { agent, needs } = await buildAgent({ agent: preset, agent_source: AGENTS[name].source }, never);
  const gateway = await startTestGateway({ policy, contextLength, timeoutMs: 3_600_000, engineContext: contextLength });
  const result = await playOne(played, {
    agent,
    gateway,
    announcedContext: contextLength,
    sandbox: { agent: needs, memoryMb: 4096, diskMb: 1024, maxProcesses: 512, privatePaths: hidden },
    max_turns: 40,
    agent_timeout: 240,
    ...options,
  });
  const rows = result.session.trajectories;
  expect(auditRows(rows, gateway.store.turns(result.session.session_id)).problems).toEqual([]);
  const prompts = gateway.calls.map(({ prompt }) => textOf(prompt));
  return {
    ...result,
    rows,
    prompts,
    engineCalls: gateway.calls,
    trained: trainedCalls(rows, gateway.calls),
    chains: rows.map(({ kind, branch_reason, num_turns }) => [kind, branch_reason, num_turns]),
    why: `${result.detail}\n${rows.map((row) => row.branch_detail).join("\n")}\n${result.logs.agent?.slice(-3000)}`,
  };
}

export const upTo = (count) => [...Array(count).keys()];
