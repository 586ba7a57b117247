// Tells the model which schema its answer must fit. It samples freely, so it has no other way to know.
import type { Message, OutputFormat } from "../turn/types.js";

const JSON_MODES = new Map([
  ["{}", "JSON and nothing else."],
  ['{"type":"object"}', "one JSON object and nothing else."],
]);

function noteOn({ schema, description, choices }: OutputFormat, hasTools: boolean): string {
  const request = hasTools ? "When you have no more tools to call, answer" : "Answer";
  const text = JSON.stringify(schema);
  const form = JSON_MODES.get(text) ?? `JSON and nothing else. It must fit this JSON Schema:\n${text}`;
  const bare = choices && `exactly one of these lines and nothing else:\n${choices.join("\n")}`;
  return `${request} with ${bare ?? form}${description ? `\n${description}` : ""}`;
}

/** It joins the user's last message, since a system message of ours would displace the template's own. */
export function withFormatNote(messages: readonly Message[], format: OutputFormat, hasTools: boolean): Message[] {
  const note = noteOn(format, hasTools);
  const at = messages.findLastIndex(({ role }) => role === "user");
  const last = messages[at];
  if (!last) return [...messages, { role: "user", content: note }];
  return messages.with(at, { ...last, content: `${last.content}\n\n${note}` });
}
