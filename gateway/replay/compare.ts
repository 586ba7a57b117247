// Decides whether a call of a replay is the recorded one. In doubt it is not: that costs only a fresh start.
import { isDeepStrictEqual } from "node:util";
import { isRecord, tryParseObject } from "../../common/json.js";
import { type Noise, noiseReader } from "../../common/noise.js";
import type { StaleName } from "../store/replays.js";
import { excerpt, toolsDifference } from "../tree/difference.js";
import { settingsKey } from "../tree/history.js";
import { imageDigests } from "../turn/images.js";
import { inCallOrder, withResultsInOrder } from "../turn/messages.js";
import type { AssistantMessage, Message, ToolCall } from "../turn/types.js";
import { type Cause, canBeNoise, hasNoOrder, LINE_BREAK, rulesFor } from "./result-noise.js";
import { isTime, staleNamesOf } from "./stale-names.js";

export interface Shown {
  readonly messages: readonly Message[];
  readonly tools?: readonly unknown[] | undefined;
  readonly templateArgs?: Readonly<Record<string, unknown>> | undefined;
}

export interface Comparison {
  /** In words, or null if the two differ only by noise. */
  readonly difference: string | null;
  readonly staleNames: StaleName[];
}

type Reader = ReturnType<typeof noiseReader>;

const MAX_GROWTH = 8;
const SAME: Comparison = { difference: null, staleNames: [] };
const differs = (difference: string): Comparison => ({ difference, staleNames: [] });

function stringsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  if (Array.isArray(value)) return value.flatMap(stringsIn);
  return isRecord(value) ? Object.values(value).flatMap(stringsIn) : [];
}

const callOf = (message: Message, reply: AssistantMessage | undefined): ToolCall | undefined =>
  reply?.toolCalls.find(({ id }) => message.role === "tool" && id === message.toolCallId);

/** A result answers its call, or the whole reply for an agent that reads commands out of text. */
function causeOf(message: Message, reply: AssistantMessage | undefined): Cause {
  const call = callOf(message, reply);
  if (!call) return { tool: "", command: reply?.toolCalls.length === 0 ? reply.content : "" };
  return { tool: call.name, command: stringsIn(tryParseObject(call.arguments) ?? call.arguments).join("\n") };
}

function became(was: string, now: string): Comparison {
  let at = 0;
  while (at < was.length && was[at] === now[at]) at++;
  return differs(`${excerpt(was, at)} became ${excerpt(now, at)}`);
}

function compareInOrder(was: string, now: string, read: Reader): Comparison {
  const [before, later] = [read(was), read(now)];
  if (before.rest !== later.rest) return became(before.rest, later.rest);
  if (before.noise.length !== later.noise.length) return became(was, now);
  const staleNames: StaleName[] = [];
  const [forth, back] = [new Map<string, string>(), new Map<string, string>()];
  for (const [at, old] of before.noise.entries()) {
    const fresh = later.noise[at] as Noise;
    if (!canBeNoise(old, fresh)) return became(old.value, fresh.value);
    for (const name of staleNamesOf(old, fresh)) {
      // Two commits, say, that were one and the same must be so again.
      const [from, to] = [old.kind + name.was, old.kind + name.now];
      const isOneToOne = (forth.get(from) ?? to) === to && (back.get(to) ?? from) === from;
      if (!isOneToOne && !isTime(old)) return became(old.value, fresh.value);
      if (from !== to && forth.get(from) !== to) staleNames.push(name);
      forth.set(from, to);
      back.set(to, from);
    }
  }
  return { difference: null, staleNames };
}

const sortedLines = (text: string, read: Reader): string =>
  text
    .split(LINE_BREAK)
    .map((line) => ({ line, key: read(line).rest }))
    .sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key))
    .map(({ line }) => line)
    .join("\n");

function compareTexts(was: string, now: string, cause: Cause): Comparison {
  if (was === now) return SAME;
  // The recorded text fitted the context. This one can be of any size, and to read it would hold up other sessions.
  if (now.length > MAX_GROWTH * was.length) return became(was, now);
  const read = noiseReader(rulesFor(cause, was));
  const inOrder = compareInOrder(was, now, read);
  if (inOrder.difference === null || !hasNoOrder(cause)) return inOrder;
  return compareInOrder(sortedLines(was, read), sortedLines(now, read), read);
}

function textOf(message: Message): string {
  if (message.role !== "assistant") return message.content;
  return [message.content.trim(), ...message.toolCalls.map((call) => `${call.name} ${call.arguments}`)].join("\n");
}

function nameOf(message: Message, cause: AssistantMessage | undefined): string {
  if (message.role !== "tool") return `the ${message.role} message`;
  const call = callOf(message, cause);
  return call ? `the result of ${call.name}` : "a tool's result";
}

function compareMessages(was: Message | undefined, now: Message | undefined, cause?: AssistantMessage): Comparison {
  if (!was || !now) {
    const message = (was ?? now) as Message;
    return differs(`${nameOf(message, cause)} ${excerpt(textOf(message), 0)} is ${was ? "missing" : "new"}`);
  }
  if (was.role !== now.role) return differs(`${nameOf(now, cause)} stands in place of ${nameOf(was, cause)}`);
  if (callOf(was, cause) !== callOf(now, cause)) return differs(`${nameOf(was, cause)} is missing`);
  if (imageDigests([was]).join() !== imageDigests([now]).join())
    return differs(`${nameOf(was, cause)} has other images`);
  const found = compareTexts(textOf(was), textOf(now), causeOf(was, cause));
  return found.difference === null ? found : differs(`${nameOf(was, cause)} differs: ${found.difference}`);
}

function compareSettings(recorded: Shown, sent: Shown): string | null {
  if (settingsKey(recorded.templateArgs ?? {}) !== settingsKey(sent.templateArgs ?? {})) {
    return "the chat template's arguments differ";
  }
  if (isDeepStrictEqual(recorded.tools, sent.tools)) return null;
  const read = noiseReader();
  const quiet = (value: unknown): unknown => {
    if (typeof value === "string") return read(value).rest;
    if (Array.isArray(value)) return value.map(quiet);
    return isRecord(value) ? Object.fromEntries(Object.entries(value).map(([key, each]) => [key, quiet(each)])) : value;
  };
  const [was, now] = [(recorded.tools ?? []).map(quiet), (sent.tools ?? []).map(quiet)];
  return settingsKey(was) === settingsKey(now) ? null : toolsDifference(was, now);
}

/** About how many characters `compareCalls` has to search for noise, which takes up to a millisecond for each thousand. */
export function charsToSearch(recorded: Shown, sent: Shown): number {
  const tools = isDeepStrictEqual(recorded.tools, sent.tools) ? 0 : JSON.stringify([recorded.tools, sent.tools]).length;
  return recorded.messages.reduce((sum, message, at) => {
    const [was, other] = [textOf(message), sent.messages[at]];
    const now = other ? textOf(other) : "";
    return was === now ? sum : sum + was.length + now.length;
  }, tools);
}

/**
 * For a turn that continues another, the messages are those after that one's reply, which is `cause`. For any other
 * they are the whole conversation.
 */
export function compareCalls(recorded: Shown, sent: Shown, cause: AssistantMessage | undefined): Comparison {
  const settings = compareSettings(recorded, sent);
  if (settings !== null) return differs(settings);
  const inOrder = ({ messages }: Shown) => withResultsInOrder(cause ? inCallOrder(messages, cause) : messages);
  const [was, now] = [inOrder(recorded), inOrder(sent)];
  const staleNames: StaleName[] = [];
  let latest = cause;
  for (let at = 0; at < Math.max(was.length, now.length); at++) {
    const message = was[at];
    const found = compareMessages(message, now[at], latest);
    if (found.difference !== null) return found;
    for (const name of found.staleNames) staleNames.push(name);
    if (message?.role === "assistant") latest = message;
  }
  return { difference: null, staleNames };
}
