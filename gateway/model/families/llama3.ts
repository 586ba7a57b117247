// Llama 3: a call is a whole reply of bare JSON, so a reply that starts with a brace is held back to its end.
import type { Family } from "./family.js";
import { callInObject } from "./json-call.js";
import { THINK, tagged } from "./tagged.js";

const ENDINGS = ["<|eot_id|>", "<|eom_id|>"];

export const llama3: Family = {
  name: "llama3",
  stopTokens: ENDINGS,
  turnClosers: ENDINGS,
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
      read(body) {
        const call = callInObject(body, ["parameters", "arguments"]);
        return call && [call];
      },
    },
  }),
};
