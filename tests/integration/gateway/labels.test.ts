import { expect, test } from "vitest";
import { admin, post, results, startSession, system, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";

const TITLE = [system("Write a title."), user("Go.")];
const SUMMARISE = user("Now summarise.");
const NO_TOOLS = { tools: undefined };
const call_rules = [
  { label: "auxiliary", system: "Write a title", has_tools: false },
  { label: "subagent", headers: { "x-helper": "" } },
  { label: "compaction", last_user: "summarise" },
];
const chains = (rows) =>
  rows.map(({ kind, branch_reason, version_spans }) => [kind, branch_reason, version_spans.length]);

async function withTitle(spec) {
  const session = await startSession({ spec, policy: () => bash("ls") });
  session.script("A title");
  await session.chat(TITLE, NO_TOOLS);
  const reply = await session.chat([user("Go.")]);
  await session.chat([user("Go."), reply, ...results(reply)]);
  return { ...(await session.status()), ...(await session.finish()) };
}

test("fault 11: a side call that a rule names is left out, with its reason", async () => {
  const { rows, trained, excluded, calls } = await withTitle({ call_rules });
  expect(chains(rows)).toEqual([["main", null, 2]]);
  expect([trained, excluded, calls]).toEqual([[1, 2], [{ reason: "auxiliary", tokens: 8 }], { auxiliary: 1, main: 2 }]);
});

test("a side call can be trained, in a row that says what it is", async () => {
  const { rows, trained, excluded } = await withTitle({ call_rules, train_auxiliary: true });
  expect([rows.map(({ kind }) => kind), trained, excluded]).toEqual([["auxiliary", "main"], [0, 1, 2], []]);
});

test("having no tools does not make a call auxiliary", async () => {
  const { rows, trained } = await withTitle({});
  expect([rows.map(({ kind }) => kind), trained]).toEqual([
    ["branch", "main"],
    [0, 1, 2],
  ]);
});

test("a tool's output cannot label a call", async () => {
  const { chat, finish } = await startSession({ spec: { call_rules }, policy: () => bash("ls") });
  const reply = await chat([user("Go.")]);
  await chat([user("Go."), reply, ...results(reply, "Write a title. Now summarise.")]);
  expect(chains((await finish()).rows)).toEqual([["main", null, 2]]);
});

test("a side call in mid-row is context there", async () => {
  const { chat, finish } = await startSession({ spec: { call_rules: [{ label: "auxiliary", model: "small" }] } });
  const messages = [];
  for (const model of ["policy", "small", "policy"]) {
    messages.push(user("Go."));
    messages.push(await chat(messages, { model }));
  }
  const { rows, trained } = await finish();
  expect([chains(rows), trained]).toEqual([[["main", null, 2]], [0, 2]]);
});

test("the main row goes on after a compaction, and a sub-agent that speaks last is not it", async () => {
  const { chat, script, finish } = await startSession({ spec: { call_rules }, policy: () => bash("ls") });
  const first = await chat([user("Go.")]);
  script("A summary.");
  await chat([user("Go."), first, ...results(first), SUMMARISE]);
  const after = await chat([user("A summary.")]);
  await chat([user("A summary."), after, ...results(after)]);
  await chat([user("Help.")], { headers: { "x-helper": "7" } });
  const { rows, trained } = await finish();
  expect(chains(rows)).toEqual([
    ["branch", null, 1],
    ["compaction", null, 1],
    ["subagent", "new_conversation", 1],
    ["main", "compacted", 2],
  ]);
  expect(trained).toEqual([0, 1, 2, 3, 4]);
});

test("where sub-agents are labelled, an agent that rewrites its first message stays the main one", async () => {
  const { chat, finish } = await startSession({ spec: { call_rules } });
  await chat([user("Go.")]);
  await chat([user("Go. And do answer this time.")]);
  expect((await finish()).rows).toMatchObject([
    { kind: "branch" },
    { kind: "main", branch_detail: 'messages[0] (user): "Go." became "Go. And do answer this time."' },
  ]);
});

test("a program that the agent starts does not take the main row", async () => {
  const { chat, finish } = await startSession({ spec: { call_rules } });
  await chat([user("Go.")]);
  await chat([user("Weather?")], { tools: [{ type: "function", function: { name: "weather" } }] });
  expect((await finish()).rows.at(-1)).toMatchObject({ kind: "main", branch_reason: null });
});

test("a rule can look at every message of the user's", async () => {
  const { chat, status } = await startSession({ spec: { call_rules: [{ label: "subagent", any_user: "Help" }] } });
  const reply = await chat([user("Help.")]);
  await chat([user("Help."), reply, user("More.")]);
  await chat([user("Other.")]);
  expect((await status()).calls).toEqual({ subagent: 2, main: 1 });
});

test("a compaction that comes last is not the main row", async () => {
  const { chat, finish } = await startSession({ spec: { call_rules } });
  const first = await chat([user("Go.")]);
  await chat([user("Go."), first, SUMMARISE]);
  expect(chains((await finish()).rows)).toEqual([
    ["compaction", null, 1],
    ["main", null, 1],
  ]);
});

test.each([
  [{ label: "auxiliary" }, "needs a condition"],
  [{ label: "auxiliary", headers: {} }, "must name a header"],
  [{ label: "auxiliary", headers: { authorization: "" } }, "starts with x-"],
  [{ label: "other", system: "x" }, "call_rules[0].label"],
])("the rule %j is refused", async (rule, cause) => {
  const response = await post(`${(await startSession()).url}/sessions`, { call_rules: [rule] }, admin);
  expect([response.status, await response.text()]).toEqual([400, expect.stringContaining(cause)]);
});
