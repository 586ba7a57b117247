// Qwen3-Coder, Qwen3.5 and later: XML-like calls with untyped values.
import type { Family, ParsedCall } from "./family.js";
import { THINK, tagged } from "./tagged.js";
import { pairsIn, typedArguments } from "./typed-arguments.js";

const FUNCTION = /^\s*<function=([^>\n]+)>(.*)<\/function>\s*$/s;
/** One newline on each side of a value is the format's. A closing tag counts only where no more of the value can follow. */
const PARAMETER = /\s*<parameter=([^>\n]+)>\n?(.*?)\n?<\/parameter>(?=\s*(?:<parameter=|$))/gsy;

/** A value with one of the format's own lines in it has swallowed a slip, such as a missing or doubled tag. */
const SLIP = /^(<\/(parameter|function)>[ \t]*$|<(parameter|function)=)|<\/parameter>\s*$/m;

function read(body: string, tools: readonly unknown[]): ParsedCall[] | null {
  const [, name, parameters = ""] = body.match(FUNCTION) ?? [];
  const pairs = pairsIn(parameters, PARAMETER, SLIP);
  return name && pairs ? [{ name, arguments: typedArguments(tools, name, pairs) }] : null;
}

export const qwenXml: Family = {
  name: "qwen-xml",
  stopTokens: ["<|im_end|>"],
  reasoningClose: "\n</think>\n\n",
  matches: (template) => template.includes("<tool_call>") && template.includes("<function="),
  forcedOpening: (choice) => (choice === "required" ? "<tool_call>\n" : `<tool_call>\n<function=${choice.name}>\n`),
  ...tagged({ reasoning: THINK, calls: { open: "<tool_call>", close: "</tool_call>", read } }),
};
