import { expect, test } from "vitest";
import { assistant, ok, post, startSession, system, user } from "../../support/gateway.js";
import { bash, TEMPLATE, textOf, toolCall } from "../../support/model.js";

const TOOLS = [{ name: "bash", input_schema: { type: "object" } }];
const CACHE = { cache_control: { type: "ephemeral" } };
const text = (value, more) => ({ type: "text", text: value, ...more });

async function start(options) {
  const session = await startSession(options);
  const send = (messages, more) =>
    post(`${session.base_url}/v1/messages?beta=true`, { model: "m", max_tokens: 999, tools: TOOLS, messages, ...more });
  const ask = async (messages, more) => ({ role: "assistant", content: (await ok(send(messages, more))).content });
  return { ...session, send, ask, prompt: () => textOf(session.calls.at(-1).prompt) };
}

const resultsFor = ({ content }, ...outputs) =>
  content
    .filter(({ type }) => type === "tool_use")
    .map(({ id }, at) => ({ type: "tool_result", tool_use_id: id, content: outputs[at] ?? "ok" }));

test("fault 8: a billing block that changes is in no prompt, forks no row, and is kept in the store", async () => {
  const { ask, script, prompt, finish, store, session_id } = await start();
  const billing = (value) => `x-anthropic-billing-header: cc_version=1; cch=${value};`;
  script(bash("ls"), bash("pwd"));
  const messages = [user("Go.")];
  for (const system of [
    [text(billing(1)), text("Rules.")],
    [text(billing(2)), text("Rules.")],
    `${billing(3)}\nRules.`,
  ]) {
    const reply = await ask(messages, { system });
    messages.push(reply, user(resultsFor(reply)));
  }
  expect(prompt()).toContain("<|im_start|>system\nRules.<|im_end|>");
  expect(prompt()).not.toContain("cch=");
  expect(store.call(session_id, 1).omitted).toEqual([billing(2)]);
  expect((await finish()).rows).toHaveLength(1);
});

test("fault 9: a later system message stands in its place as the user's text, even on a strict template", async () => {
  const strict = `{%- for m in messages[1:] %}{%- if m.role == 'system' %}{{ raise_exception('system comes first') }}{%- endif %}{%- endfor %}`;
  const { ask, script, prompt, finish } = await start({ model: { template: strict + TEMPLATE } });
  script(bash("ls"), bash("pwd"));
  const messages = [user("Go."), system("First note.")];
  for (const extra of [[], [system([text("Second note.")])], []]) {
    const reply = await ask(messages, { system: "Rules." });
    messages.push(reply, user(resultsFor(reply)), ...extra);
  }
  expect(prompt()).toMatch(/Rules\..*Go\..*user\nFirst note\..*"pwd".*<\/result>.*user\nSecond note\./s);
  expect((await finish()).rows).toHaveLength(1);
});

test("a moving cache marker, rewritten arguments and results in any order keep one row", async () => {
  const { ask, script, prompt, finish, status } = await start();
  script(`<think>\nHm.\n</think>\n\n${bash("cd /w && a")}\n${bash("b")}`, bash("c"));
  const first = await ask([user([text("Go.", CACHE)])], { tools: [{ ...TOOLS[0], ...CACHE }] });
  const echo = {
    ...first,
    content: first.content.map((block) => (block.input ? { ...block, input: { command: "tidied" } } : block)),
  };
  const [a, b] = resultsFor(first, "from a", [text("from b")]);
  const second = await ask([user("Go."), echo, user([text("A reminder."), b, { ...a, ...CACHE }])]);
  await ask([user("Go."), echo, user([a, b, text("A reminder.")]), second, user(resultsFor(second))]);
  expect(prompt()).toMatch(/Hm\..*cd \/w && a.*from a.*from b.*A reminder\./s);
  expect((await status()).warnings).toEqual([]);
  expect((await finish()).rows).toMatchObject([{ num_turns: 3 }]);
});

test("arguments reach the client as they were written", async () => {
  const { send, script } = await start();
  script(toolCall("bash", '{"b": 12345678901234567890, "2": 1.0}'));
  expect(await (await send([user("Go.")])).text()).toContain('"input":{"b": 12345678901234567890, "2": 1.0}');
});

test("the ending names the stop sequence", async () => {
  const { send, script } = await start();
  script("a\n\nb");
  const reply = await ok(send([user("Go.")], { stop_sequences: ["\n\n"] }));
  expect(reply).toMatchObject({
    content: [text("a")],
    stop_reason: "stop_sequence",
    stop_sequence: "\n\n",
    usage: { output_tokens: 3 },
  });
});

test("with thinking off, the client sees none and the row still holds it", async () => {
  const { ask, script, finish } = await start();
  script("<think>\nHm.\n</think>\n\nYes.");
  expect((await ask([user("Go.")], { thinking: { type: "disabled" } })).content).toMatchObject([text("Yes.")]);
  expect(textOf((await finish()).rows[0].response_ids)).toContain("Hm.");
});

test("what cannot be honoured is counted", async () => {
  const { ask, prompt, status } = await start();
  const image = { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } };
  await ask([user([text("See"), image, { type: "document", source: { type: "text", data: "Notes." } }])], {
    tools: [...TOOLS, { type: "web_search_20250305", name: "web_search" }],
    thinking: { type: "enabled", budget_tokens: 1024 },
    context_management: { edits: [] },
    top_k: 5,
  });
  expect(prompt()).toContain("See\n[image omitted]\nNotes.");
  expect(prompt()).not.toContain("web_search");
  expect((await status()).warnings.map(({ code, detail }) => `${code} ${detail}`)).toEqual([
    "ignored_field context_management",
    "ignored_field thinking.budget_tokens",
    "ignored_tool web_search_20250305",
    "media_replaced image",
    "sampling_overridden top_k",
  ]);
});

test.each([
  [
    "a call with no result",
    [user("Go."), assistant([{ type: "tool_use", id: "a", name: "b", input: {} }])],
    "tool_result",
  ],
  ["an unknown block", [user([{ type: "hologram" }])], "messages[0].content[0].type: hologram is not supported"],
  ["no messages", [], "messages"],
])("%s is refused in Anthropic's envelope", async (_name, messages, cause) => {
  const response = await (await start()).send(messages);
  expect([response.status, await response.json()]).toMatchObject([
    400,
    { type: "error", error: { type: "invalid_request_error", message: expect.stringContaining(cause) } },
  ]);
});
