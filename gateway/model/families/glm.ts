// GLM-4.5 and later: keys and untyped values. A reply ends with the next role's opener.
import type { Family, ParsedCall } from "./family.js";
import { THINK, tagged } from "./tagged.js";
import { pairsIn, typedArguments } from "./typed-arguments.js";

const ARGUMENT = /\s*<arg_key>([^<]*)<\/arg_key>\s*<arg_value>(.*?)<\/arg_value>(?=\s*(?:<arg_key>|$))/gsy;

/** A value with this in it has swallowed a missing or doubled tag. */
const SLIP = /<\/arg_key>\s*<arg_value>|<\/arg_value>\s*$/;

function read(body: string, tools: readonly unknown[]): ParsedCall[] | null {
  const [, name, rest = ""] = body.match(/^\s*([^\s<{]+)(.*)$/s) ?? [];
  const pairs = pairsIn(rest, ARGUMENT, SLIP);
  return name && pairs ? [{ name, arguments: typedArguments(tools, name, pairs) }] : null;
}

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
  ...tagged({ reasoning: THINK, startsWithNewline: true, calls: { open: "<tool_call>", close: "</tool_call>", read } }),
};
