// The families whose calls have JSON arguments. Their own text is kept, since printing it again would round big integers.
import { digestOf } from "../../../common/digest.js";
import { isRecord, jsonField, jsonMembers, tryParseJson } from "../../../common/json.js";
import type { Family, ParsedCall } from "./family.js";
import { THINK, tagged } from "./tagged.js";

/** A call that is one object, with its arguments under the first of these keys that it has. */
function callInObject(text: string, argumentKeys: readonly string[]): ParsedCall[] | null {
  const call = tryParseJson(text);
  const key = isRecord(call) && argumentKeys.find((each) => isRecord(call[each]));
  if (!key || typeof call.name !== "string" || !call.name) return null;
  const id = typeof call.id === "string" && { modelId: call.id };
  return [{ name: call.name, arguments: jsonField(text, key) ?? "{}", ...id }];
}

/** A call whose name stands outside the JSON. */
export function namedCall(name = "", json = "", modelId?: string): ParsedCall[] | null {
  if (!/^\S+$/.test(name.trim()) || !isRecord(tryParseJson(json))) return null;
  return [{ name: name.trim(), arguments: json.trim(), ...(modelId && { modelId }) }];
}

/** Hermes, Qwen2.5 and Qwen3: JSON inside <tool_call>. */
export const hermes: Family = {
  name: "hermes",
  stopTokens: ["<|im_end|>"],
  reasoningClose: "\n</think>\n\n",
  // A ChatML template with no tools of its own counts too, since such a model can be told of this format.
  matches: (template) =>
    template.includes("<tool_call>") || (template.includes("<|im_start|>") && !template.includes("tools")),
  forcedOpening: (choice) =>
    choice === "required" ? "<tool_call>\n" : `<tool_call>\n{"name": ${JSON.stringify(choice.name)}, "arguments":`,
  ...tagged({
    reasoning: THINK,
    calls: { open: "<tool_call>", close: "</tool_call>", read: (body) => callInObject(body, ["arguments"]) },
  }),
};

const LLAMA_ENDINGS = ["<|eot_id|>", "<|eom_id|>"];

/** Llama 3: a call is a whole reply of bare JSON, so a reply that starts with a brace is held back to its end. */
export const llama3: Family = {
  name: "llama3",
  stopTokens: LLAMA_ENDINGS,
  turnClosers: LLAMA_ENDINGS,
  reasoningClose: "\n</think>\n\n",
  matches: (template) => template.includes("<|start_header_id|>"),
  forcedOpening: (choice) =>
    choice === "required" ? '{"name":' : `{"name": ${JSON.stringify(choice.name)}, "parameters":`,
  ...tagged({
    reasoning: THINK,
    calls: {
      open: "<|python_tag|>",
      single: true,
      bareStart: "{",
      read: (body) => callInObject(body, ["parameters", "arguments"]),
    },
  }),
};

const MISTRAL_CALLS = "[TOOL_CALLS]";
const MISTRAL_NAMED_CALL = /^([^[{]+)(?:\[CALL_ID\](\w*))?(?:\[ARGS\])?(.*)$/s;
/** Mistral's templates refuse any other id. */
const isMistralId = (id = ""): boolean => /^[a-zA-Z0-9]{9}$/.test(id);

function mistralCalls(body: string): ParsedCall[] | null {
  if (!Array.isArray(tryParseJson(body))) {
    const [, name, id, json] = body.match(MISTRAL_NAMED_CALL) ?? [];
    return namedCall(name, json, id);
  }
  const calls = Array.from(jsonMembers(body), ({ text }) => callInObject(text, ["arguments"]));
  return calls.length > 0 && calls.every((call) => call !== null) ? calls.flat() : null;
}

const readMistral = (body: string): ParsedCall[] | null =>
  mistralCalls(body)?.map(({ modelId, ...call }) => (modelId && isMistralId(modelId) ? { ...call, modelId } : call)) ??
  null;

/** Mistral: after [TOOL_CALLS] comes a JSON list in older models, and a name with its arguments in newer ones. */
export const mistral: Family = {
  name: "mistral",
  stopTokens: ["</s>"],
  reasoningClose: "[/THINK]",
  matches: (template) => template.includes(MISTRAL_CALLS),
  forcedOpening(choice, template) {
    if (choice === "required") return MISTRAL_CALLS;
    if (!template.includes("[ARGS]")) return `${MISTRAL_CALLS}[{"name": ${JSON.stringify(choice.name)}, "arguments":`;
    return MISTRAL_CALLS + choice.name + (template.includes("[CALL_ID]") ? "[CALL_ID]" : "[ARGS]");
  },
  promptCallId: ({ id }) => (isMistralId(id) ? id : digestOf(id).slice(0, 9)),
  ...tagged({ reasoning: ["[THINK]", "[/THINK]"], calls: { open: MISTRAL_CALLS, read: readMistral } }),
};

const KIMI_SECTION = ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"] as const;
const KIMI_CALL = "<|tool_call_begin|>";
const KIMI_BODY = /^\s*((?:functions\.)?(\S+?):\d+)\s*<\|tool_call_argument_begin\|>(.*)$/s;

function readKimi(body: string): ParsedCall[] | null {
  const [, id, name, json] = body.match(KIMI_BODY) ?? [];
  return namedCall(name, json, id);
}

/** Kimi K2. A call's name is only in its id, functions.NAME:INDEX, which the result's header repeats. */
export const kimi: Family = {
  name: "kimi",
  stopTokens: ["<|im_end|>"],
  reasoningClose: "</think>",
  matches: (template) => template.includes(KIMI_SECTION[0]),
  forcedOpening: (choice) => KIMI_SECTION[0] + KIMI_CALL + (choice === "required" ? "" : `functions.${choice.name}:`),
  promptCallId: ({ id, name }, callsBefore) =>
    /^functions\..+:\d+$/.test(id) ? id : `functions.${name}:${callsBefore}`,
  ...tagged({
    reasoning: THINK,
    calls: { open: KIMI_CALL, close: "<|tool_call_end|>", section: KIMI_SECTION, read: readKimi },
  }),
};

const DEEPSEEK_SECTION = ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"] as const;
const [DEEPSEEK_CALL, SEPARATOR] = ["<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"];
const FENCE = "```json";

function readDeepseek(body: string): ParsedCall[] | null {
  const [head, ...others] = body.split(SEPARATOR);
  const rest = others.join(SEPARATOR);
  // Before V3.1, the name comes after the separator and the arguments are fenced.
  const [, name, json] = (head === "function" && rest.match(/^([^\n]*)\n```json(.*)```\s*$/s)) || ["", head, rest];
  return namedCall(name, json);
}

/** DeepSeek V3, R1 and V3.1. The bars and blocks in these markers are not ASCII. */
export const deepseek: Family = {
  name: "deepseek",
  stopTokens: ["<｜end▁of▁sentence｜>"],
  reasoningClose: "\n</think>\n\n",
  matches: (template) => template.includes(DEEPSEEK_SECTION[0]),
  forcedOpening(choice, template) {
    if (choice === "required") return DEEPSEEK_SECTION[0] + DEEPSEEK_CALL;
    const named = template.includes(FENCE) ? `function${SEPARATOR}${choice.name}\n${FENCE}\n` : choice.name + SEPARATOR;
    return DEEPSEEK_SECTION[0] + DEEPSEEK_CALL + named;
  },
  ...tagged({
    reasoning: THINK,
    calls: { open: DEEPSEEK_CALL, close: "<｜tool▁call▁end｜>", section: DEEPSEEK_SECTION, read: readDeepseek },
  }),
};

/** Granite 3: a JSON list, which small models write with no marker. */
export const granite: Family = {
  name: "granite",
  stopTokens: ["<|end_of_text|>"],
  reasoningClose: "</think>",
  matches: (template) => template.includes("<|start_of_role|>") && template.includes("<|tool_call|>"),
  forcedOpening: (choice) =>
    `<|tool_call|>[{"name":${choice === "required" ? "" : ` ${JSON.stringify(choice.name)}, "arguments":`}`,
  ...tagged({
    reasoning: THINK,
    calls: { open: "<|tool_call|>", otherOpen: "<tool_call>", bareStart: "[", read: mistralCalls },
  }),
};
