// Tells the model which schema its answer must fit. It samples freely, so it has no other way to know.
import type { Message, OutputFormat } from "../turn/types.js";

function noteOn({ schema, description }: OutputFormat, hasTools: boolean): string {
  const request = hasTools ? "When you have no more tools to call, answer" : "Answer";
  const isAnyObject = schema.type === "object" && Object.keys(schema).length === 1;
  const form = isAnyObject
    ? "one JSON object and nothing else."
    : `JSON and nothing else. It must fit this JSON Schema:\n${JSON.stringify(schema)}`;
  return `${request} with ${form}${description ? `\n${description}` : ""}`;
}

/** It joins the user's last message, since a system message of ours would displace the template's own. */
export function withFormatNote(messages: readonly Message[], format: OutputFormat, hasTools: boolean): Message[] {
  const note = noteOn(format, hasTools);
  const at = messages.findLastIndex(({ role }) => role === "user");
  const last = messages[at];
  if (!last) return [...messages, { role: "user", content: note }];
  return messages.with(at, { ...last, content: `${last.content}\n\n${note}` });
}
