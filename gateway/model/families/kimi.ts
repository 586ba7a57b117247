// Kimi K2. A call's name is only in its id, functions.NAME:INDEX, which the result's header repeats.
import type { Family, ParsedCall } from "./family.js";
import { namedCall } from "./json-call.js";
import { THINK, tagged } from "./tagged.js";

const SECTION = ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"] as const;
const CALL = "<|tool_call_begin|>";
const BODY = /^\s*((?:functions\.)?(\S+?):\d+)\s*<\|tool_call_argument_begin\|>(.*)$/s;

function read(body: string): ParsedCall[] | null {
  const [, id, name, json] = body.match(BODY) ?? [];
  return namedCall(name, json, id);
}

export const kimi: Family = {
  name: "kimi",
  stopTokens: ["<|im_end|>"],
  reasoningClose: "</think>",
  matches: (template) => template.includes(SECTION[0]),
  forcedOpening: (choice) => SECTION[0] + CALL + (choice === "required" ? "" : `functions.${choice.name}:`),
  promptCallId: ({ id, name }, callsBefore) =>
    /^functions\..+:\d+$/.test(id) ? id : `functions.${name}:${callsBefore}`,
  ...tagged({ reasoning: THINK, calls: { open: CALL, close: "<|tool_call_end|>", section: SECTION, read } }),
};
