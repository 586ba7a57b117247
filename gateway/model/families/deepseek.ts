// DeepSeek V3, R1 and V3.1. The bars and blocks in these markers are not ASCII.
import type { Family, ParsedCall } from "./family.js";
import { namedCall } from "./json-call.js";
import { THINK, tagged } from "./tagged.js";

const SECTION = ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"] as const;
const [CALL, CALL_END, SEPARATOR] = ["<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁sep｜>"];
const FENCE = "```json";

function read(body: string): ParsedCall[] | null {
  const [head, ...others] = body.split(SEPARATOR);
  const rest = others.join(SEPARATOR);
  // Before V3.1, the name comes after the separator and the arguments are fenced.
  const [, name, json] = (head === "function" && rest.match(/^([^\n]*)\n```json(.*)```\s*$/s)) || ["", head, rest];
  return namedCall(name, json);
}

export const deepseek: Family = {
  name: "deepseek",
  stopTokens: ["<｜end▁of▁sentence｜>"],
  reasoningClose: "\n</think>\n\n",
  matches: (template) => template.includes(SECTION[0]),
  forcedOpening(choice, template) {
    if (choice === "required") return SECTION[0] + CALL;
    const named = template.includes(FENCE) ? `function${SEPARATOR}${choice.name}\n${FENCE}\n` : choice.name + SEPARATOR;
    return SECTION[0] + CALL + named;
  },
  ...tagged({ reasoning: THINK, calls: { open: CALL, close: CALL_END, section: SECTION, read } }),
};
