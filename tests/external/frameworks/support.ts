// Programs on real frameworks, run by the real command in the local sandbox, with a scripted policy behind the gateway.
import { realpathSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { StoreReader } from "../../../src/records/store-reader.js";
import { cli, prepareRun } from "../../support/cli.js";
import { trainedCalls } from "../../support/engine.js";
import { textOf, toolCall } from "../../support/model.js";
import { inOrder, upTo } from "../agents/support.js";

const MOUNTS = Object.entries({
  "tests/external/frameworks/programs": "/opt/agent",
  ".venv/frameworks/venv": "/opt/venv",
  ".venv/frameworks/node_modules": "/opt/node_modules",
  ".venv/node-24": "/opt/node",
}).flatMap(([path, target]) => ["--mount", `${realpathSync(path)}:${target}`]);

export const python = (args) => `/opt/venv/bin/python /opt/agent/${args}`;
export const node = (args) => `/opt/node/bin/node /opt/agent/${args}`;

/**
 * What each task expects. The policy ends with 42 in both, so it is wrong in the second. Its earlier replies say 14, so
 * a grader that read one of those would give the opposite rewards.
 */
const ORDERS = { "A-1": 42, "B-2": 14 };
const questionOf = (order) => `Order ${order}: what do 3 kettles cost, in €?`;
const orderIn = (prompt) => Object.keys(ORDERS).find((order) => prompt.includes(`Order ${order}`));
const TASKS = Object.entries(ORDERS).map(([id, expected]) => ({
  id,
  prompt: questionOf(id),
  grader: { kind: "answer", expected, match: "numeric" },
}));

export const ASIDE = "For one, the answer is 14.";
export const WORK = [
  `${toolCall("get_price", { item: "kettle" })}\n${toolCall("get_price", { item: "mug" })}`,
  // Spaced as no client writes it, so that a row made from the echo would differ.
  `${ASIDE}\n${toolCall("multiply", '{"a":   14, "b": 3}')}`,
];
export const RESULTS = [/\b14\b/, /\b5\b/, /\b42\b/];
export const ANSWER = "The answer is 42.";
export const QUOTE = '{"answer": 42, "working": "3 at 14 each"}';
/** For a program that requires a call in every reply, which leaves no place for reasoning. */
export const FORCED = { reasoned: [] };

/** Reasons before each reply, unless the prompt has opened a call. `{order}` stands for the task's name. */
function policyOf(replies) {
  const scripts = Object.fromEntries(Object.keys(ORDERS).map((order) => [order, inOrder(replies)]));
  return (prompt) => {
    const order = orderIn(prompt);
    const reply = scripts[order]?.(prompt).replace("{order}", order) ?? "No order was named.";
    const opened = prompt.match(/<tool_call>[^<]*$/)?.[0];
    return opened ? reply.slice(reply.indexOf(opened) + opened.length) : reply;
  };
}

/**
 * Plays both tasks with this program, and checks the episodes. A reply is known by its place in `replies`.
 * - `rows`: for each, its kind, its branch's reason and the replies that it trains.
 * - `reasoned`: the replies whose reasoning is in the main row.
 * - `results`: what the tools gave, as the policy saw it.
 */
export async function expectEpisodes(program, replies, expected = {}) {
  const all = upTo(replies.length);
  const { rows = [["main", null, all]], reasoned = all, results = RESULTS } = expected;
  const { args, store, engine } = await prepareRun(TASKS, policyOf(replies));
  const run = await cli([...args, ...MOUNTS, "--agent-command", `${program} < "$ROLLCAGE_PROMPT_FILE"`]);
  expect(run.code, run.stderr).toBe(0);
  const audit = await cli(["audit", "--store", store]);
  expect(audit.code, audit.stdout + audit.stderr).toBe(0);

  const reader = new StoreReader(store);
  onTestFinished(() => reader.close());
  const episodes = [...reader.episodes()];
  expect(episodes.map(({ header }) => header.task_id).sort()).toEqual(Object.keys(ORDERS));
  for (const { exported, attempt, outputs } of episodes) {
    const { task_id: order, outcome, reward, trajectories, excluded } = exported;
    const printed = outputs().logs.agent;
    const why = [...trajectories.map((row) => row.branch_detail), printed?.slice(-3000)].join("\n");
    const calls = engine.calls.filter(({ prompt }) => orderIn(textOf(prompt)) === order);
    expect([outcome, reward], why).toEqual(["completed", ORDERS[order] === 42 ? 1 : 0]);
    expect(printed).toMatch(/\b42\b/);

    const found = trajectories.map((row) => [row.kind, row.branch_reason, trainedCalls([row], calls)]);
    expect(found, why).toEqual(rows);
    expect([trainedCalls(trajectories, calls), calls.length, excluded]).toEqual([all, all.length, []]);

    const main = textOf([...trajectories.at(-1).prompt_ids, ...trajectories.at(-1).response_ids]);
    expect(main).toContain(questionOf(order));
    expect(captured(main, /<think>\nThis is step (\d+)\.\n<\/think>/g).map((step) => step - 1)).toEqual(reasoned);
    expect(captured(main, /<result>(.*?)<\/result>/gs)).toEqual(results.map((result) => expect.stringMatching(result)));
    // Every framework sends a field with no effect here, such as `strict`.
    expect(attempt.warnings.filter(({ code }) => code !== "ignored_field")).toEqual([]);
  }
}

const captured = (text, pattern) => Array.from(text.matchAll(pattern), ([, group]) => group);
