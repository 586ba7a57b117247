// A hosted API has no template to read, so it is asked for a call.
import { ApiError } from "../../../common/http/errors.js";
import type { HostedClient } from "../../../gateway/policy/hosted-client.js";
import { looksLikeCall } from "../../../gateway/turn/unread-call.js";
import { type Finding, findingsOf } from "./finding.js";
import { TOOL_CALLS } from "./template.js";

const TOOL = {
  name: "read_gauge",
  description: "Gives a gauge's value.",
  parameters: { type: "object", properties: { gauge: { type: "string" } }, required: ["gauge"] },
};
const REQUEST = {
  messages: [{ role: "user", content: `Call ${TOOL.name} for the gauge north.` }],
  tools: [{ type: "function", function: TOOL }],
  max_tokens: 1024,
  stream: true,
};

export async function checkHostedCalls(client: HostedClient, model: string, cancel: AbortSignal): Promise<Finding> {
  const found = findingsOf(TOOL_CALLS);
  let text = "";
  try {
    for await (const { choices } of await client.open({ model, ...REQUEST }, cancel)) {
      const { content, tool_calls: calls } = choices?.[0]?.delta ?? {};
      if (calls?.length) return found("ok", "the API gives them");
      text += Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : (content ?? "");
    }
  } catch (error) {
    if (error instanceof ApiError && error.code === "invalid_request")
      return found("warning", `with a tool offered, ${error.message}`);
    throw error;
  }
  return looksLikeCall(text, [TOOL.name])
    ? found("warning", `the API gives a call as text: ${JSON.stringify(text.slice(0, 200))}; turn on its tool parser`)
    : found("note", "the model made none when it was asked to, so they could not be confirmed");
}
