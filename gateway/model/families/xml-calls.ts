// The families whose calls have bare text for values, so that only the tool's schema says whether `12` is a string.
import { isRecord, tryParseJson } from "../../../common/json.js";
import type { Family, ParsedCall } from "./family.js";
import { THINK, tagged } from "./tagged.js";

const PYTHON_LITERALS: Readonly<Record<string, string>> = { True: "true", False: "false", None: "null" };

const member = (value: unknown, key: string): unknown =>
  isRecord(value) && Object.hasOwn(value, key) ? value[key] : undefined;

function typeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

function allowedTypes(schema: unknown, root: unknown, seen: Set<unknown>): unknown[] {
  if (!isRecord(schema) || seen.has(schema)) return [];
  seen.add(schema);
  const listed = (key: string): unknown[] => [schema[key] ?? []].flat();
  const target = typeof schema.$ref === "string" ? schema.$ref.split("/").slice(1).reduce(member, root) : undefined;
  const branches = [target, ...["anyOf", "oneOf", "allOf"].flatMap(listed)];
  return [
    ...listed("type").map((type) => (type === "integer" ? "number" : type)),
    ...[...listed("enum"), ...("const" in schema ? [schema.const] : [])].map(typeOf),
    ...(schema.nullable ? ["null"] : []),
    ...(schema.properties ? ["object"] : []),
    ...branches.flatMap((branch) => allowedTypes(branch, root, seen)),
  ];
}

/** JSON text. A value is a string, whole, unless it spells a value of another type that the schema allows. */
function typedArguments(
  tools: readonly unknown[],
  name: string,
  pairs: readonly (readonly [string, string])[],
): string {
  const definition = tools.map((tool) => member(tool, "function")).find((each) => member(each, "name") === name);
  const root = member(definition, "parameters");
  const members = pairs.map(([key, text]) => {
    const json = String(member(PYTHON_LITERALS, text.trim()) ?? text.trim());
    const type = typeOf(tryParseJson(json));
    const allowed = allowedTypes(member(member(root, "properties"), key), root, new Set());
    return `${JSON.stringify(key)}: ${type !== "string" && allowed.includes(type) ? json : JSON.stringify(text)}`;
  });
  return `{${members.join(", ")}}`;
}

/** The two groups of each match of a sticky pattern, or null unless the matches cover all of the text with no `strayTag` in a value. */
function pairsIn(text: string, pattern: RegExp, strayTag: RegExp): [string, string][] | null {
  const matches = [...text.matchAll(pattern)];
  const covered = matches.reduce((length, [whole]) => length + whole.length, 0);
  return text.slice(covered).trim() || matches.some(([, , value = ""]) => strayTag.test(value))
    ? null
    : matches.map(([, key = "", value = ""]) => [key.trim(), value]);
}

const QWEN_FUNCTION = /^\s*<function=([^>\n]+)>(.*)<\/function>\s*$/s;
/** One newline on each side of a value is the format's. A closing tag counts only where no more of the value can follow. */
const QWEN_PARAMETER = /\s*<parameter=([^>\n]+)>\n?(.*?)\n?<\/parameter>(?=\s*(?:<parameter=|$))/gsy;

/** A value with one of the format's own lines in it has swallowed a missing or doubled tag. */
const QWEN_STRAY_TAG = /^(<\/(parameter|function)>[ \t]*$|<(parameter|function)=)|<\/parameter>\s*$/m;

function readQwen(body: string, tools: readonly unknown[]): ParsedCall[] | null {
  const [, name, parameters = ""] = body.match(QWEN_FUNCTION) ?? [];
  const pairs = pairsIn(parameters, QWEN_PARAMETER, QWEN_STRAY_TAG);
  return name && pairs ? [{ name, arguments: typedArguments(tools, name, pairs) }] : null;
}

/** Qwen3-Coder, Qwen3.5 and later: XML-like calls with untyped values. */
export const qwenXml: Family = {
  name: "qwen-xml",
  stopTokens: ["<|im_end|>"],
  reasoningClose: "\n</think>\n\n",
  matches: (template) => template.includes("<tool_call>") && template.includes("<function="),
  forcedOpening: (choice) => (choice === "required" ? "<tool_call>\n" : `<tool_call>\n<function=${choice.name}>\n`),
  ...tagged({ reasoning: THINK, calls: { open: "<tool_call>", close: "</tool_call>", read: readQwen } }),
};

const GLM_ARGUMENT = /\s*<arg_key>([^<]*)<\/arg_key>\s*<arg_value>(.*?)<\/arg_value>(?=\s*(?:<arg_key>|$))/gsy;

/** A value with this in it has swallowed a missing or doubled tag. */
const GLM_STRAY_TAG = /<\/arg_key>\s*<arg_value>|<\/arg_value>\s*$/;

function readGlm(body: string, tools: readonly unknown[]): ParsedCall[] | null {
  const [, name, rest = ""] = body.match(/^\s*([^\s<{]+)(.*)$/s) ?? [];
  const pairs = pairsIn(rest, GLM_ARGUMENT, GLM_STRAY_TAG);
  return name && pairs ? [{ name, arguments: typedArguments(tools, name, pairs) }] : null;
}

/** GLM-4.5 and later: keys and untyped values. A reply ends with the next role's opener. */
export const glm: Family = {
  name: "glm",
  stopTokens: ["<|user|>", "<|observation|>"],
  reasoningClose: "</think>",
  matches: (template) => template.includes("<arg_key>") && template.includes("<tool_call>"),
  forcedOpening(choice, template, promptEnd) {
    // GLM-4.7 dropped the newlines.
    const newline = template.includes("\\n<tool_call>") ? "\n" : "";
    const reasoning = promptEnd.endsWith("<|assistant|>") ? `${newline}<think></think>` : "";
    return `${reasoning}${newline}<tool_call>${choice === "required" ? "" : choice.name + newline}`;
  },
  ...tagged({
    reasoning: THINK,
    startsWithNewline: true,
    calls: { open: "<tool_call>", close: "</tool_call>", read: readGlm },
  }),
};
