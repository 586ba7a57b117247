// Conversations as a user of `transformers` holds them, with what templates and their renderers tend to get wrong.
import { NAMED_TOKENS } from "./folder.js";
import { TOOLS_JSON, withTools } from "./support.js";

/** Words such as USR1 mark what no prompt may lose. */
export const tagsOf = (messages) => JSON.stringify(messages).match(/[A-Z]{3}\d/g) ?? [];
export const showsAll = (text, messages) => text !== null && tagsOf(messages).every((tag) => text.includes(tag));

const say = (role) => (content, fields) => ({ role, content, ...fields });
const [system, user, assistant] = ["system", "user", "assistant"].map(say);
const call = (at, args) => ({ id: `call0000${at}`, type: "function", function: { name: "ls", arguments: args } });
const calling = (fields, ...calls) => [
  assistant("", { ...fields, tool_calls: calls }),
  ...calls.map(({ id }) => say("tool")(`a "b" <c> RES${id.at(-1)}\n`, { name: "ls", tool_call_id: id })),
];
const opening = [system(" Be brief. SYS1\n"), user("\ufeffList é & <b>🙂</b>. USR1\x85 ")];
const thinking = (text) => ({ reasoning_content: text, thinking: text, reasoning: text });
const reasoning = thinking("Hm.");
const done = [assistant("Done. ANS1"), user("On. USR2")];
const awkward = call(1, { path: "it's\n\\ ARG1", all: true, skip: ["x", null], depth: 1.5, more: { a: false } });
const simple = (at) => call(at, { path: `ARG${at}` });

const METHODS = "items keys values get pop update copy clear setdefault popitem fromkeys".split(" ");
const namedLikeMethods = (value) => Object.fromEntries(METHODS.map((name) => [name, value]));
const tool = (fields) => JSON.stringify([{ type: "function", function: { name: "ls", ...fields } }]);
const taking = (properties) => tool({ description: "Lists.", parameters: { type: "object", properties } });
const TEXT = { type: "string", description: "Text." };
const PLAIN_TOOLS = taking({ path: TEXT });

/** Every field but the name is optional. */
const TOOL_LISTS = {
  "numbers and text that JavaScript prints otherwise": TOOLS_JSON,
  "parameters named like methods": taking({ ...namedLikeMethods(TEXT), type: TEXT, description: TEXT }),
  "nested schemas": taking({
    edits: {
      type: "array",
      items: { type: "object", properties: { old: { type: "string" }, at: { type: "integer" } }, required: ["old"] },
    },
    mode: { anyOf: [{ type: "string", enum: ["a", "b"] }, { type: "null" }], default: null, title: "Mode" },
    either: { oneOf: [TEXT, { type: "number" }], description: "Either." },
    env: { type: "object", additionalProperties: { type: "string" }, nullable: true },
    other: { $ref: "#/$defs/Other" },
  }),
  "bare properties": taking({ any: {}, list: { type: "array" }, object: { type: "object" }, text: { type: "string" } }),
  "no description": tool({ parameters: { type: "object", properties: { path: { type: "string" } }, required: [] } }),
  "no properties": tool({ description: "Lists.", parameters: { type: "object" } }),
  "empty parameters": tool({ description: "Lists.", parameters: {} }),
  "only a name": tool({}),
};

const chat = (messages, args = {}) => ({ messages, tools: "null", args });
const withCalls = (...messages) => ({ messages, tools: PLAIN_TOOLS, args: {} });

export const CONVERSATIONS = {
  "one message": chat([user("USR1")]),
  "a chat": chat([...opening, ...done]),
  "no thinking": chat([...opening, assistant("<think>\na\n</think>\n\n ANS1"), done[1]], {
    enable_thinking: false,
    thinking: false,
  }),
  "old reasoning": chat([user("USR1"), assistant("ANS1", reasoning), done[1]]),
  "an empty reply": chat([user("USR1"), assistant(""), done[1]]),
  "two system and two user messages": chat([system("SYS2"), ...opening, done[1]]),
  "a late system message": chat([...opening, done[0], system("SYS2"), done[1]]),
  ...Object.fromEntries(Object.entries(TOOL_LISTS).map(([name, tools]) => [name, { ...chat(opening), tools }])),
  "a call": withCalls(...opening, ...calling(thinking("\n  Hm.\n"), awkward)),
  "a call with text, then a user": withCalls(user("USR1"), ...calling({ content: "Looking." }, awkward), ...done),
  "parallel calls": withCalls(...opening, ...calling(reasoning, awkward, simple(2), call(3, {}))),
  "arguments named like methods": withCalls(user("USR1"), ...calling({}, call(1, namedLikeMethods("ARG1")))),
  "calls and no tools": chat([user("USR1"), ...calling({}, simple(1)), ...done]),
};

const closing = [assistant("Again. ANS2"), user("More. USR3")];

/** Each is played through the gateway, where the model samples every reply. */
export const EPISODES = {
  "a chat": chat([user("List é. USR1"), ...done, ...closing]),
  "a chat with a system message": chat([...opening, assistant("Done. ANS1", reasoning), done[1], ...closing]),
  calls: withCalls(...opening, ...calling(reasoning, simple(1)), ...calling({}, simple(2)), ...done),
  "parallel calls": withCalls(user("USR1"), ...calling({}, simple(1), simple(2)), ...calling({}, simple(3), simple(4))),
};

const asText = (message) => ({
  ...message,
  tool_calls: message.tool_calls?.map((each) => ({
    ...each,
    function: { ...each.function, arguments: JSON.stringify(each.function.arguments) },
  })),
});
const withNull = (message) => (message.tool_calls && !message.content ? { ...message, content: null } : message);

/** The shapes in which templates want the same messages, the usual one first. */
export const SHAPES = [
  (message) => message,
  asText,
  withNull,
  (message) => withNull(asText(message)),
  (message) => ({ ...message, content: [{ type: "text", text: message.content }] }),
];

/** A template's variables, as JSON. */
export function contextOf({ messages, tools, args }, shape) {
  const variables = { ...NAMED_TOKENS, add_generation_prompt: true, documents: null, ...args };
  return withTools({ ...variables, messages: messages.map(shape) }, tools);
}

/** In the gateway's own form. */
export const lowered = (message) =>
  message.role === "assistant"
    ? {
        ...message,
        reasoning: message.reasoning_content ?? "",
        toolCalls: (asText(message).tool_calls ?? []).map(({ id, function: rest }) => ({ id, modelId: id, ...rest })),
      }
    : { role: message.role, content: message.content, toolCallId: message.tool_call_id };
