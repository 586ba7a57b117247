// Hermes, Qwen2.5 and Qwen3: JSON inside <tool_call>.
import type { Family } from "./family.js";
import { callInObject } from "./json-call.js";
import { THINK, tagged } from "./tagged.js";

const [CALL, CALL_END] = ["<tool_call>", "</tool_call>"];

export const hermes: Family = {
  name: "hermes",
  stopTokens: ["<|im_end|>"],
  reasoningClose: "\n</think>\n\n",
  // A ChatML template with no tools of its own counts too, since such a model can be told of this format.
  matches: (template) => template.includes(CALL) || (template.includes("<|im_start|>") && !template.includes("tools")),
  forcedOpening: (choice) =>
    choice === "required" ? `${CALL}\n` : `${CALL}\n{"name": ${JSON.stringify(choice.name)}, "arguments":`,
  ...tagged({
    reasoning: THINK,
    calls: {
      open: CALL,
      close: CALL_END,
      read(body) {
        const call = callInObject(body, ["arguments"]);
        return call && [call];
      },
    },
  }),
};
