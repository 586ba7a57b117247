import type { Message } from "./types.js";

/** A message in the Chat Completions shape. */
export function toChatMessage(message: Message): Record<string, unknown> {
  const { role, content } = message;
  if (message.role === "tool") return { role, content, tool_call_id: message.toolCallId };
  if (message.role !== "assistant") return { role, content, ...(message.name !== undefined && { name: message.name }) };
  const calls = message.toolCalls.map(({ id, name, arguments: text }) => ({
    id,
    type: "function",
    function: { name, arguments: text },
  }));
  return {
    role,
    content: content || (calls.length > 0 ? null : ""),
    ...(message.reasoning && { reasoning_content: message.reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}
