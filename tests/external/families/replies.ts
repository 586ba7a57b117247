// Replies with awkward values, as `transformers` writes them with each template, and as its own parser reads them.
import { replyStart } from "../../../gateway/model/round-trip.js";
import { firstOf } from "../../../gateway/model/seam.js";
import { SHAPES, tagsOf } from "./conversations.js";
import { NAMED_TOKENS } from "./folder.js";
import { DOWNLOADS, python, TEMPLATES } from "./support.js";

const inPython = (job, request) => python(job, request, "replies.py");

const TYPES = {
  tag: "string",
  text: "string",
  more: "string",
  "dry-run": "string",
  count: "integer",
  ratio: "number",
  yes: "boolean",
  no: "boolean",
  list: "array",
  tree: "object",
};
const properties = {
  ...Object.fromEntries(Object.entries(TYPES).map(([key, type]) => [key, { type, description: "A value." }])),
  nothing: { type: "integer", nullable: true, description: "A value." },
};
export const TOOLS = ["act", "mcp__my-files__read", "NOP1"].map((name) => ({
  type: "function",
  function: { name, description: "Acts.", parameters: { type: "object", properties, required: [] } },
}));

const call = (args, at = 1, name = "act") => ({
  id: `call0000${at}`,
  type: "function",
  function: { name, arguments: { tag: `ARG${at}`, ...args } },
});
const calling = (...tool_calls) => ({ content: "", tool_calls });
const REASONING = 'Let me see. WHY1\n\nIs "a" < b?';
const reasoning = { reasoning_content: REASONING, thinking: REASONING };
const TEXT = "Looking at é, f(x) and {y}.\n\n- ANS1";

/** Words such as ARG1 show which of its parts a template has written. */
export const REPLIES = {
  "a call": calling(call({})),
  "no arguments": calling({ ...call({}), function: { name: "NOP1", arguments: {} } }),
  numbers: calling(call({ count: -12, ratio: 1.5e-7 })),
  booleans: calling(call({ yes: true, no: false })),
  null: calling(call({ nothing: null, text: "x" })),
  "strings that spell other values": calling(call({ text: "007", more: "true" })),
  "an empty string": calling(call({ text: "", more: "x" })),
  quotes: calling(call({ text: `it's "so"`, more: "'" })),
  backslashes: calling(call({ text: String.raw`C:\new\x \d+ \\`, more: "x" })),
  lines: calling(call({ text: "a\n\n\tb\r\nc" })),
  "outer whitespace": calling(call({ text: "    indented\n", more: "\n\nx " })),
  unicode: calling(call({ text: "é 日本語 🙂 \u2028 \u00a0x" })),
  code: calling(call({ text: "if (a[0] < b) { f(x, y=1); } // <b>&amp;</b> ```json", more: '{"a": [1]}' })),
  "flat lists and objects": calling(call({ list: ["a.py", "b c", 1], tree: { a: "x", b: 2 } })),
  "nested values": calling(
    call({ list: [[], {}, [true, null, { a: [1.5] }]], tree: { a: { "b c": [`it's "so"\n\\`, "é"] }, z: false } }),
  ),
  "hyphens in names": calling(call({ "dry-run": "x" }, 1, "mcp__my-files__read")),
  "parallel calls": calling(call({ count: 1 }), call({}, 2), call({ text: "x" }, 3)),
  "reasoning and a call": { ...calling(call({})), ...reasoning },
  "text and a call": { ...calling(call({})), content: TEXT },
  "reasoning, text and calls": { ...calling(call({}), call({}, 2)), ...reasoning, content: TEXT },
  "reasoning and text": { content: TEXT, ...reasoning },
  text: { content: TEXT },
};

const historyOf = (reply) => [
  { role: "user", content: "Act. USR1" },
  { role: "assistant", ...reply },
  ...(reply.tool_calls ?? []).map(({ id, function: { name } }) => ({
    role: "tool",
    name,
    tool_call_id: id,
    content: "RES1",
  })),
];

const paths = TEMPLATES.map(({ path }) => path);
const cases = Object.values(REPLIES).map((reply) => ({
  shapes: SHAPES.map((shape) => historyOf(reply).map(shape)),
  tags: [...new Set(tagsOf([reply]))],
}));
const [histories, responseTemplates] = await Promise.all([
  inPython("write", { templates: paths, cases, variables: { ...NAMED_TOKENS, tools: TOOLS } }),
  inPython("response_templates", { utils: `${DOWNLOADS}/trl/chat_template_utils.py`, templates: paths }),
]);

/** The `response_template` that TRL gives this template, as `{name, spec}`, or null. */
export const responseTemplateOf = (template) => responseTemplates[TEMPLATES.indexOf(template)];

/** What a model would sample: the history from the start of its reply to the first stop token. */
function sampleIn(history, stopTokens) {
  const [prompt, whole] = [history.prompt, history.whole].map((text) => text.slice(text.indexOf("USR1")));
  const start = replyStart(prompt, whole);
  const [rest] = whole.slice(start).split("RES1");
  const from = Math.max(rest.search(/[A-Z]{3}\d/), 0);
  const end = from + (firstOf(rest.slice(from), stopTokens) ?? rest.length);
  const stopToken = stopTokens.find((token) => rest.startsWith(token, end)) ?? "";
  return { prompt: whole.slice(0, start), text: rest.slice(0, end), stopToken };
}

/** Each reply that the template writes, with those of its parts that it shows. */
export function repliesOf(template, { tokenizer, stopIds }) {
  const stopTokens = stopIds.map((id) => tokenizer.decode([id]));
  return Object.entries(REPLIES).flatMap(([name, reply], at) => {
    const history = histories[TEMPLATES.indexOf(template)][at];
    const sample = history && sampleIn(history, stopTokens);
    const isShown = (part) => tagsOf([part ?? ""]).some((tag) => sample?.text.includes(tag));
    if (!isShown(reply.tool_calls ?? reply.content)) return [];
    const shown = Object.entries(reply).map(([key, part]) => [
      key,
      Array.isArray(part) ? part.filter(isShown) : isShown(part) ? part : "",
    ]);
    return [{ name, ...sample, meant: partsOf(Object.fromEntries(shown)) }];
  });
}

/** Of a message in the form of `transformers`. Formats differ in the whitespace that they put around text. */
const partsOf = (message) => ({
  reasoning: (message.reasoning_content ?? message.thinking ?? "").trim(),
  text: (message.content ?? "").trim(),
  calls: (message.tool_calls ?? []).map(({ function: { name, arguments: args } }) => [name, args]),
});

/** Takes `{spec, prompt, text, stopToken}`, and gives null where `transformers` raises an error. */
export async function readInPython(samples) {
  // No response_template knows the made-up token.
  const replies = samples.map(({ spec, prompt, text, stopToken }) => ({
    spec,
    prompt,
    sample: text + stopToken.replace(NAMED_TOKENS.eos_token, ""),
  }));
  return (await inPython("read", { replies, tools: TOOLS })).map((message) => message && partsOf(message));
}
