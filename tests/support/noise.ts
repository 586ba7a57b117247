import { compareCalls } from "../../gateway/replay/compare.js";

export const replyCalling = (args, name = "bash") => ({
  role: "assistant",
  content: "",
  reasoning: "",
  toolCalls: [{ id: "call", name, arguments: JSON.stringify(args) }],
});

/** As a replay compares two results of one command. */
export function compareResults(command, was, now, tool) {
  const shown = (content) => ({ messages: [{ role: "tool", toolCallId: "call", content }] });
  return compareCalls(shown(was), shown(now), replyCalling({ command }, tool));
}
