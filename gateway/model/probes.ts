// Made-up messages, by whose rendering a template's ways are found out.
import { randomId } from "../../common/digest.js";
import type { AssistantMessage, Message } from "../turn/types.js";

const secret = randomId();

/** Words that no agent can guess, and that no template changes. */
export const MARK = {
  system: `system${secret}`,
  user: `user${secret}`,
  assistant: `assistant${secret}`,
  reasoning: `reasoning${secret}`,
  result: `result${secret}`,
  tool: `tool${secret}`,
  other: `other${secret}`,
};

const properties = {
  text: { type: "string", description: "Text." },
  count: { type: "integer", description: "A count." },
};
export const PROBE_TOOLS = [
  {
    type: "function",
    function: {
      name: MARK.tool,
      description: "A tool.",
      parameters: { type: "object", properties, required: ["text"] },
    },
  },
];

export const said = (role: "system" | "user"): Message => ({ role, content: MARK[role] });

export const TEXT_REPLY: AssistantMessage = {
  role: "assistant",
  content: MARK.assistant,
  reasoning: "",
  toolCalls: [],
};

export const callingReply = (args: object, id = "probe0000"): AssistantMessage => ({
  ...TEXT_REPLY,
  content: "",
  toolCalls: [{ id, modelId: id, name: MARK.tool, arguments: JSON.stringify(args) }],
});

export const resultFor = ({ toolCalls }: AssistantMessage): Message => ({
  role: "tool",
  toolCallId: toolCalls[0]?.id ?? "",
  content: MARK.result,
});
