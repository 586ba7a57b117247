// Tells the model what limits a call puts on its reply. It samples freely, so it has no other way to know.
import { withoutMarks } from "../turn/images.js";
import type { Message, ModelCall, OutputFormat, TurnKeys } from "../turn/types.js";

const JSON_MODES = new Map([
  ["{}", "JSON and nothing else."],
  ['{"type":"object"}', "one JSON object and nothing else."],
]);

export const isJsonMode = ({ schema }: OutputFormat): boolean => JSON_MODES.has(JSON.stringify(schema));

function formatNote({ schema, description, choices }: OutputFormat, hasTools: boolean): string {
  const request = hasTools ? "When you have no more tools to call, answer" : "Answer";
  const text = JSON.stringify(schema);
  const form = JSON_MODES.get(text) ?? `JSON and nothing else. It must fit this JSON Schema:\n${text}`;
  const bare = choices && `exactly one of these lines and nothing else:\n${choices.join("\n")}`;
  return `${request} with ${bare ?? form}${description ? `\n${description}` : ""}`;
}

const toolsNote = (allowed: readonly string[] | undefined): string =>
  allowed ? `For now, call only these tools: ${allowed.join(", ")}.` : "You may call any of the tools again.";

type Limits = Pick<TurnKeys, "outputFormat" | "allowedTools">;

/**
 * Notes the limits that differ from those which the row has `shown`. They join the user's last message, since a system
 * message of ours would displace the template's own, and would start a new row at each change.
 */
export function withNotes(
  messages: readonly Message[],
  call: Pick<ModelCall, "tools" | "outputFormat" | "allowedTools">,
  now: Limits,
  shown: Limits,
): readonly Message[] {
  const notes: string[] = [];
  if (now.allowedTools !== shown.allowedTools) notes.push(toolsNote(call.allowedTools));
  if (call.outputFormat && now.outputFormat !== shown.outputFormat)
    notes.push(formatNote(call.outputFormat, call.tools.length > 0));
  if (notes.length === 0) return messages;

  const text = withoutMarks(notes.join("\n\n"));
  const at = messages.findLastIndex(({ role }) => role === "user");
  const last = messages[at];
  if (!last) return [...messages, { role: "user", content: text }];
  return messages.with(at, { ...last, content: `${last.content}\n\n${text}` });
}
