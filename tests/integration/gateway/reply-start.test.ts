// What a call puts at the end of its prompt: a prefill, and notes on the reply's limits.
import { expect, test } from "vitest";
import { lastReply } from "../../../runner/graders/reply.js";
import { cli } from "../../support/cli.js";
import { admin, assistant, ok, results, startSession, user } from "../../support/gateway.js";
import { bash, idOf, TEMPLATE, textOf } from "../../support/model.js";

const CONTINUE = { continue_final_message: true, add_generation_prompt: false };
const OPENED = { chat_template_kwargs: { open_reasoning: true } };
const afterHeader = ({ prompt }) => textOf(prompt).split("<|im_start|>assistant\n").at(-1);

test.each([
  ["text", "The answer is", {}, "The answer is", " 4.", { content: " 4." }],
  ["text that ends in a space", "a = ", {}, "a = ", "\n1", { content: "\n1" }],
  ["text, where a fresh reply would reason", "{", OPENED, "{", '"a": 1}', { content: '"a": 1}' }],
  ["reasoning, then text and a space", "<think>a</think>b ", {}, "<think>a</think>b ", "4", { content: "4" }],
  ["reasoning and a space", "<think>a ", {}, "<think>a ", "b</think>4", { reasoning_content: "b" }],
  ["reasoning", "<think>\nSo", {}, "<think>\nSo", " 4</think>4", { content: "4", reasoning_content: " 4" }],
  ["reasoning that is open already", "<think>\nSo", OPENED, "<think>\nSo", " 4</think>4", { content: "4" }],
  [
    "a call",
    '<tool_call>\n{"name": "bash"',
    {},
    '<tool_call>\n{"name": "bash"',
    ', "arguments": {}}\n</tool_call>',
    { tool_calls: [{ function: { name: "bash", arguments: "{}" } }] },
  ],
])("a prefill of %s is context, and only what follows is trained", async (_, prefill, more, shown, sampled, reply) => {
  const { chat, script, calls, finish } = await startSession();
  script(sampled);
  expect(await chat([user("Go."), assistant(prefill)], { ...CONTINUE, ...more })).toMatchObject(reply);
  expect(afterHeader(calls[0])).toBe(shown);
  expect((await finish()).rows).toMatchObject([{ prompt_ids: calls[0].prompt, response_ids: calls[0].ids }]);
});

test.each([
  ["The answer is", " 4.", { content: "The answer is 4." }],
  ["<think>\nSo", " 4</think>4", { content: "4", reasoning_content: "So 4" }],
  ["<think>\nhm\n</think>\n\nIt is ", "4", { content: "It is 4", reasoning_content: "hm" }],
  ['<tool_call>\n{"name": "bash"', ', "arguments": {}}\n</tool_call>', { content: null }],
])("a grader reads the prefill %j and its continuation as one reply", async (prefill, sampled, whole) => {
  const { chat, script, root } = await startSession();
  script(sampled);
  await chat([user("Go."), assistant(prefill)], CONTINUE);
  const conversation = await ok(fetch(`${root}/conversation`, { headers: admin }));
  expect(conversation.messages.at(-1)).toMatchObject(whole);
  expect(lastReply(conversation, "budget_exhausted")).toBe(whole.content ?? "");
});

test.each(["4", "<think>\nSo4", "<think>\nSo 4</think>4"])(
  "after prefilled reasoning, the echo %j extends the row",
  async (echo) => {
    const { chat, script, finish } = await startSession();
    script(" 4</think>4");
    await chat([user("Go."), assistant("<think>\nSo")], CONTINUE);
    await chat([user("Go."), assistant(echo), user("More.")]);
    expect((await finish()).rows).toMatchObject([{ num_turns: 2 }]);
  },
);

test("a prefill cannot end the turn or meet a stop sequence, and it extends a row", async () => {
  const { chat, script, calls, finish } = await startSession();
  script("One.", " two");
  const history = [user("Go."), await chat([user("Go.")]), user("More.")];
  const reply = await chat([...history, assistant("<think>STOP<|im_end|></think>")], { ...CONTINUE, stop: "STOP" });
  expect(reply.content).toBe(" two");
  const prefilled = calls[1].prompt.slice(calls[1].prompt.lastIndexOf(idOf("<think>")));
  expect(prefilled).toContain(idOf("</think>"));
  expect(prefilled).not.toContain(idOf("<|im_end|>"));
  expect((await finish()).rows).toMatchObject([{ num_turns: 2 }]);
});

test.each([{ tool_choice: "required" }, { response_format: { type: "json_object" } }])(
  "a prefill with %j is refused",
  async (more) => {
    const { request, calls } = await startSession();
    const response = await request([user("Go."), assistant("{")], { ...CONTINUE, ...more });
    expect([response.status, calls]).toEqual([400, []]);
    expect(await response.text()).toContain("a prefilled reply cannot");
  },
);

test("a row shows a schema once, and again only when it changes", async () => {
  const { chat, script, calls, finish } = await startSession();
  const format = (key) => ({
    response_format: { type: "json_schema", json_schema: { name: "n", schema: { type: "object", required: [key] } } },
  });
  script(bash("ls"), bash("ls"), '{"second": 1}');
  const history = [user("Go.")];
  for (const key of ["first", "first"]) {
    const reply = await chat(history, format(key));
    history.push(reply, ...results(reply));
  }
  await chat(history, format("second"));
  expect(textOf(calls[2].prompt).match(/"required":\["\w+"\]/g)).toEqual([
    '"required":["first"]',
    '"required":["second"]',
  ]);
  expect((await finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("an sft example has the notes that the model was shown, and a grader gets the agent's own words", async () => {
  const { chat, script, calls, root, folder, finish } = await startSession();
  const typed = { response_format: { type: "json_object" } };
  script("{}", "{}");
  await chat([user("Go."), await chat([user("Go.")], typed), user("More.")], typed);
  const { messages } = await ok(fetch(`${root}/conversation`, { headers: admin }));
  expect(messages[0]).toEqual(user("Go."));
  await finish();
  const example = JSON.parse((await cli(["export", "--format", "sft", "--store", folder])).stdout);
  const shown = [...textOf(calls[1].prompt).matchAll(/<\|im_start\|>user\n(.*?)<\|im_end\|>/gs)];
  expect(example.messages.filter(({ role }) => role === "user")).toEqual(shown.map(([, text]) => user(text)));
  expect(shown[0][1]).toContain("one JSON object");
});

test("a row says which tools are allowed when that changes", async () => {
  const { chat, script, calls, finish } = await startSession();
  const tools = ["bash", "other"].map((name) => ({ type: "function", function: { name } }));
  const only = { type: "allowed_tools", allowed_tools: { mode: "auto", tools: tools.slice(0, 1) } };
  script(bash("ls"), bash("ls"), bash("ls"));
  const history = [user("Go.")];
  for (const tool_choice of [only, only, "auto"]) {
    const reply = await chat(history, { tools, tool_choice });
    history.push(reply, ...results(reply));
  }
  expect(textOf(calls[2].prompt).match(/only these tools: bash\.|any of the tools again/g)).toEqual([
    "only these tools: bash.",
    "any of the tools again",
  ]);
  expect((await finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("an effort starts a new row only if it changes the prompt", async () => {
  const template = `{{ reasoning_effort | default('medium') }}${TEMPLATE}`;
  const { chat, calls, finish } = await startSession({ model: { template } });
  const history = [user("Go.")];
  for (const reasoning_effort of [undefined, "medium", "low", "low"])
    history.push(await chat(history, { reasoning_effort }), user("More."));
  expect(calls.map(({ prompt }) => textOf(prompt).split("<")[0])).toEqual(["medium", "medium", "low", "low"]);
  expect((await finish()).rows.map(({ branch_reason }) => branch_reason)).toEqual([null, "template_args_changed"]);
});
