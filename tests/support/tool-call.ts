/** A call as Qwen3 writes it. */
export const toolCall = (name, args) =>
  `<tool_call>\n{"name": "${name}", "arguments": ${typeof args === "string" ? args : JSON.stringify(args)}}\n</tool_call>`;
