// Digests of a conversation's prefixes. Two requests share a digest when they share the history up to that point.
import { digestOf } from "../../common/digest.js";
import { isRecord, tryParseObject } from "../../common/json.js";
import type { AssistantMessage, Message, TurnKeys } from "../turn/types.js";

/** Stored digests are of this form, so it cannot give way to the shared one. */
function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isRecord(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, withSortedKeys(value[key])]));
}

/** Ignores key order, which agents do not keep stable. */
export function settingsKey(value: unknown): string {
  return digestOf(withSortedKeys(value));
}

export function emptyHistory({ tools, templateArgs }: Pick<TurnKeys, "tools" | "templateArgs">): string {
  return digestOf([tools, templateArgs]);
}

/** The history after our own reply, which is known by its call ids or else by its trimmed text. */
export function afterEcho(history: string, { toolCalls, content }: AssistantMessage): string {
  const identity = toolCalls.length > 0 ? toolCalls.map(({ id }) => id).sort() : content.trim();
  return digestOf([history, "assistant", identity]);
}

/** The history after a message that we did not sample at this place, so its content counts. */
export function afterMessage(history: string, message: Message): string {
  if (message.role === "tool") return digestOf([history, "tool", message.toolCallId, message.content]);
  if (message.role !== "assistant") return digestOf([history, message.role, message.name, message.content]);
  if (message.toolCalls.length === 0) return afterEcho(history, message);
  const calls = message.toolCalls.map(({ id, name, arguments: text }) => [
    id,
    name,
    settingsKey(tryParseObject(text) ?? text),
  ]);
  return digestOf([history, "assistant", message.content.trim(), calls]);
}

export function openingKey(messages: readonly Message[]): string {
  const firstUser = messages.findIndex(({ role }) => role === "user");
  return messages.slice(0, Math.max(firstUser, 0) + 1).reduce(afterMessage, "");
}
