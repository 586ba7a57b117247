import { expect, test } from "vitest";
import { validate } from "../../../common/http/body.js";
import { BROWSER_TOOLS, OFF_BY_DEFAULT } from "../../../gateway/dialects/messages/browser-tools.js";
import { messages as dialect, messagesCount } from "../../../gateway/dialects/messages/messages.js";
import { BROWSER_DEFAULT_DISABLED_MEMBERS } from "../../../node_modules/@anthropic-ai/sdk/lib/internal/toolsets/registry.mjs";
import { read } from "../../support/field-walk.js";

const user = (content) => ({ role: "user", content });
const assistant = (content) => ({ role: "assistant", content });
const system = (content, more) => ({ role: "system", content, ...more });
const tool = (name, more) => ({ name, input_schema: { type: "object" }, ...more });
const use = (id, name, input = {}) => ({ type: "tool_use", id, name, input });
const result = (id, content, more) => ({ type: "tool_result", tool_use_id: id, content, ...more });
const change = (kind, name) => ({ type: `tool_${kind}`, tool: { type: "tool_reference", name } });

const lower = (messages, more) => read(dialect, { messages, ...more }).call;
const offered = (messages, more) => lower(messages, more).tools.map((each) => each.function.name);
const texts = (messages, more) => lower(messages, more).messages.map(({ role, content }) => `${role}: ${content}`);
const GO = [user("Go.")];

test.each([
  ["text_editor_20250124", true, false],
  ["text_editor_20250429", false, false],
  ["text_editor_20250728", false, true],
])("%s has its own version's commands and fields", (type, hasUndo, hasInsertText) => {
  const [{ function: shown }] = lower(GO, { tools: [{ type, name: "edit" }] }).tools;
  const { command, insert_text } = shown.parameters.properties;
  expect([shown.name, command.enum.includes("undo_edit"), Boolean(insert_text)]).toEqual([
    "edit",
    hasUndo,
    hasInsertText,
  ]);
});

test("a deferred tool is offered once it is referred to, added or forced", () => {
  const tools = [tool("a", { defer_loading: true }), tool("find")];
  const found = [
    ...GO,
    assistant([use("1", "find")]),
    user([result("1", [{ type: "tool_reference", tool_name: "a" }])]),
  ];
  expect(offered(GO, { tools })).toEqual(["find"]);
  expect(offered(found, { tools })).toEqual(["a", "find"]);
  expect(offered([...GO, system([change("addition", "a")])], { tools })).toEqual(["a", "find"]);
  expect(offered(GO, { tools, tool_choice: { type: "tool", name: "a" } })).toEqual(["a", "find"]);
});

test("deferred tools that only the vendor's search could load are offered from the start", () => {
  const tools = [tool("a", { defer_loading: true }), { type: "tool_search_tool_regex_20251119", name: "search" }];
  expect(offered(GO, { tools })).toEqual(["a"]);
});

test("tools are added and withdrawn in order, and a message that only does that says nothing", () => {
  const define = (definition) => ({ type: "tool_addition", tool: { type: "tool_definition", definition } });
  const messages = [
    ...GO,
    system([define({ type: "bash_20250124", name: "bash" }), change("removal", "a"), change("removal", "b")]),
    system([change("addition", "b"), define(tool("c", { description: "New." }))]),
  ];
  const call = lower(messages, { tools: [tool("a"), tool("b"), tool("c")] });
  expect(call.tools.map((each) => each.function.name)).toEqual(["b", "c", "bash"]);
  expect([call.tools[1].function.description, call.messages, call.warnings]).toEqual(["New.", GO, []]);
});

test("a browser's member is shown as a function, and its call goes back and forth with the toolset's name", () => {
  const configs = { find: { enabled: false }, read_console: { enabled: true } };
  const tools = [{ type: "browser_toolset_20260801", configs }];
  const names = offered(GO, { tools });
  const isShown = (member) => names.includes(`browser__${member}`);
  expect(["navigate", "read_console", "find", "file_upload"].map(isShown)).toEqual([true, true, false, false]);
  expect(new Set(OFF_BY_DEFAULT)).toEqual(BROWSER_DEFAULT_DISABLED_MEMBERS);
  expect(Object.keys(BROWSER_TOOLS)).toEqual(expect.arrayContaining(OFF_BY_DEFAULT));

  const toolCalls = [{ id: "1", name: "browser__new_tab", arguments: "{}" }];
  const [block] = read(dialect, { messages: GO, tools }).whole({ reply: { toolCalls } }).content;
  expect(block).toMatchObject({ name: "new_tab", toolset_name: "browser" });
  const echo = [...GO, assistant([{ ...block, input: {} }]), user([result("1", "ok")])];
  expect(lower(echo, { tools }).messages[1].toolCalls).toEqual(toolCalls);
});

test("search results and documents are shown with where they come from", () => {
  const content = [{ type: "text", text: "Body." }];
  const found = { type: "search_result", source: "wiki/a", title: "A", content };
  const document = { type: "document", title: "B", context: "Old.", source: { type: "content", content } };
  expect(texts([user([document]), assistant([use("1", "f")]), user([result("1", [found])])])).toEqual([
    "user: Title: B\nContext: Old.\nBody.",
    "assistant: ",
    "tool: Source: wiki/a\nTitle: A\nBody.",
  ]);
});

test("a call's later results are the user's text, and name the call", () => {
  const messages = [
    ...GO,
    assistant([use("1", "build", { target: "all" })]),
    user([result("1", "Started.", { status: "running" })]),
    assistant([use("2", "wait")]),
    user([result("1", "", { status: "failed" }), result("2", "Woke.")]),
  ];
  expect(texts(messages).filter((text) => !text.startsWith("assistant"))).toEqual([
    "user: Go.",
    "tool: [still running]\nStarted.",
    "tool: Woke.",
    'user: [a later result of build {"target":"all"}]\n[failed]',
  ]);
});

test("a system message that is to be cleared lasts until the user's next message", () => {
  const first = [...GO, system("In French.", { clear_at: "next_user_message" })];
  expect(texts(first)).toEqual(["user: Go.", "user: In French."]);
  expect(texts([...first, assistant("Oui."), user("More.")])).toEqual(["user: Go.", "assistant: Oui.", "user: More."]);
});

test.each([
  [{}, [], undefined],
  [{ thinking: { type: "adaptive" } }, [], "auto"],
  [{ thinking: { type: "adaptive" }, output_config: { effort: "max" } }, [], "max"],
  [{ thinking: { type: "disabled" }, output_config: { effort: "max" } }, [], "none"],
  [{ output_config: { effort: "max" } }, [system(undefined, { output_config: { effort: "low" } })], "low"],
])("the effort of %j, then %j, is %s", (more, later, effort) => {
  expect(lower([...GO, ...later], more)).toMatchObject({ reasoningEffort: effort, messages: GO });
});

test("the assistant's last messages are one prefill, and an empty one is none", () => {
  expect(lower([...GO, assistant("{"), assistant('"a"')])).toMatchObject({ messages: GO, prefill: '{"a"' });
  expect(lower([...GO, assistant("")])).toMatchObject({ messages: GO, prefill: undefined, warnings: [] });
});

test("a reply of ours is continued only if it was cut short", () => {
  const prefillAfter = (ending) => {
    const reply = { content: "So far", finishReason: "stop", stopSequence: null, ...ending };
    return dialect.read(
      { messages: [...GO, assistant("So far")] },
      { replies: () => new Map([["id", reply]]) },
      validate,
    ).call.prefill;
  };
  const endings = [{}, { finishReason: "length" }, { stopSequence: "!" }, { content: "Other" }];
  expect(endings.map(prefillAfter)).toEqual([undefined, "So far", "So far", "So far"]);
  expect(prefillAfter({ prefill: "So far", content: "\n" }), "one that added nothing to its prefill").toBe("So far");
});

test("before a forced call, the assistant's last message is closed, and that is counted", () => {
  const call = lower([...GO, assistant("Well")], { tools: [tool("a")], tool_choice: { type: "any" } });
  expect([call.prefill, call.messages.length, call.warnings.length]).toEqual([undefined, 2, 1]);
});

test("a count takes what sampling would refuse: a last call, and a compaction", () => {
  const body = { messages: [...GO, assistant([use("1", "f")])], compaction: { type: "summarize" } };
  expect(read(messagesCount, body).call.messages).toHaveLength(2);
});
