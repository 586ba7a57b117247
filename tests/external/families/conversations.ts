// Conversations as a user of `transformers` holds them, with what templates and their renderers tend to get wrong.
import { TOOLS_JSON, withTools } from "./support.js";

const user = (content) => ({ role: "user", content });
const call = (id, args) => ({ id, type: "function", function: { name: "ls", arguments: args } });
const opening = [{ role: "system", content: " Be brief.\n" }, user("\ufeffList é & <b>🙂</b>.\x85 ")];
const calling = (fields, ...calls) => [
  { role: "assistant", content: "", ...fields, tool_calls: calls },
  ...calls.map(({ id }) => ({ role: "tool", name: "ls", tool_call_id: id, content: 'a "b" <c>\n' })),
];
const reasoning = { reasoning_content: "\n  Hm.\n", thinking: "\n  Hm.\n" };
const done = [{ role: "assistant", content: "Done." }, user("On.")];
const first = call("abcdefghi", { path: "it's\n\\", all: true, skip: ["x", null], depth: 1.5, more: { a: false } });

const METHODS = "items keys values get pop update copy clear setdefault popitem fromkeys type description".split(" ");
const namedLikeMethods = (value) => Object.fromEntries(METHODS.map((name) => [name, value]));
const tool = (fields) => JSON.stringify([{ type: "function", function: { name: "ls", ...fields } }]);
const taking = (properties) => tool({ description: "Lists.", parameters: { type: "object", properties } });

/** What agents send for tools. Every field but the name is optional. */
export const TOOL_LISTS = {
  "numbers and text that JavaScript prints otherwise": TOOLS_JSON,
  "parameters named like methods": taking(namedLikeMethods({ type: "string", description: "Text." })),
  "nested schemas": taking({
    edits: {
      type: "array",
      items: { type: "object", properties: { old: { type: "string" }, at: { type: "integer" } }, required: ["old"] },
    },
    mode: { anyOf: [{ type: "string", enum: ["a", "b"] }, { type: "null" }], default: null, title: "Mode" },
    either: { oneOf: [{ type: "string", description: "Text." }, { type: "number" }], description: "Either." },
    env: { type: "object", additionalProperties: { type: "string" }, nullable: true },
    other: { $ref: "#/$defs/Other" },
  }),
  "bare properties": taking({ any: {}, list: { type: "array" }, object: { type: "object" }, text: { type: "string" } }),
  "no description": tool({ parameters: { type: "object", properties: { path: { type: "string" } }, required: [] } }),
  "no properties": tool({ description: "Lists.", parameters: { type: "object" } }),
  "empty parameters": tool({ description: "Lists.", parameters: {} }),
  "only a name": tool({}),
};

const CHATS = {
  "one message": { messages: [user("Hi")] },
  "a chat": { messages: [...opening, ...done] },
  "no thinking": {
    messages: [...opening, { role: "assistant", content: "<think>\na\n</think>\n\n b" }, user("On.")],
    enable_thinking: false,
    thinking: false,
  },
  "old reasoning": { messages: [user("Hi"), { ...done[0], ...reasoning }, user("On.")], reasoning_effort: "high" },
  "no generation prompt": { messages: [user("Hi"), { ...done[0], ...reasoning }], add_generation_prompt: false },
  "two systems and users": { messages: [...opening, user("And."), done[0], ...opening] },
};
const EPISODES = {
  "a call": [...opening, ...calling(reasoning, first)],
  "a call with text, then a user": [user("Hi"), ...calling({ content: "Looking." }, first), ...done],
  "parallel calls": [...opening, ...calling(reasoning, first, call("123456789", {}))],
  "arguments named like methods": [user("Hi"), ...calling({}, call("abcdefghi", namedLikeMethods("x")))],
};

/** The other shapes in which templates want the same messages. */
const SHAPES = {
  "": (message) => message,
  ", content as a list": (message) => ({ ...message, content: [{ type: "text", text: message.content }] }),
  ", arguments as text": (message) => ({
    ...message,
    tool_calls: message.tool_calls?.map((each) => call(each.id, JSON.stringify(each.function.arguments))),
  }),
};

const common = { bos_token: "<s>", eos_token: "</s>", add_generation_prompt: true, documents: null };

/** A template's variables as JSON, by name. */
export const CONTEXTS = Object.fromEntries([
  ...Object.entries(CHATS).map(([name, fields]) => [name, withTools({ ...common, ...fields }, "null")]),
  ...Object.entries(TOOL_LISTS).map(([name, tools]) => [name, withTools({ ...common, messages: opening }, tools)]),
  ...Object.entries(EPISODES).flatMap(([name, messages]) =>
    Object.entries(SHAPES).map(([shape, reshape]) => [
      name + shape,
      withTools({ ...common, messages: messages.map(reshape) }),
    ]),
  ),
]);
