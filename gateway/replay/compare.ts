// Decides whether a call of a replay is the recorded one. In doubt it is not: that costs only a fresh start.
import { isRecord, tryParseObject } from "../../common/json.js";
import { after, type Noise, type NoiseRule, noiseReader, START } from "../../common/noise.js";
import { excerpt, toolsDifference } from "../tree/difference.js";
import { settingsKey } from "../tree/history.js";
import { inCallOrder, withResultsInOrder } from "../turn/messages.js";
import type { AssistantMessage, Message } from "../turn/types.js";

export interface Shown {
  readonly messages: readonly Message[];
  readonly tools?: readonly unknown[];
  readonly templateArgs?: Readonly<Record<string, unknown>>;
}

export interface Comparison {
  /** In words, or null if the two differ only by noise. */
  readonly difference: string | null;
  /** Recorded values that name something, which has another name now. */
  readonly staleNames: string[];
}

const raw = String.raw;
const NAMELESS = new Set(["time", "duration"]);
const SHORT_HASH = 7;
const RANDOM = /RANDOM|random|\brand\b|uuid|\bshuf\b|secrets\./;
const LINE_START = raw`(?:^|\n|\\n|[Oo]utput(?:: |>|": ?"))`;
const LINE_END = raw`(?=$|\r?\n|\\[rn]|"|</)`;

function stringsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  if (Array.isArray(value)) return value.flatMap(stringsIn);
  return isRecord(value) ? Object.values(value).flatMap(stringsIn) : [];
}

/** What a result answers: its call, or the whole reply for an agent that reads commands out of text. */
function commandOf(message: Message, cause: AssistantMessage | undefined): string {
  if (!cause) return "";
  const calls = cause.toolCalls.filter(({ id }) => message.role === "tool" && id === message.toolCallId);
  if (cause.toolCalls.length === 0) return cause.content;
  return calls.flatMap(({ arguments: text }) => stringsIn(tryParseObject(text) ?? text)).join("\n");
}

/** The bare values that are noise because the command asked for them. */
function rulesFor(command: string, result: string): NoiseRule[] {
  if (RANDOM.test(command)) return [];
  const rules: NoiseRule[] = [];
  if (/%s\b|EPOCH|\btime\(\)|Date\.now/.test(command)) rules.push(["epoch", raw`${START}(?:1[7-9]|20)\d{8}(?![\w.])`]);
  const asks = command.match(/\becho "?\$(?:[$!]|PPID|BASHPID)(?!"? ?>)|getpid\(\)|process\.pid/g) ?? [];
  const alone = after(LINE_START, raw`\d{1,7}${LINE_END}`);
  // With more such lines than that, one of them is something else, such as a count.
  if (asks.length > 0 && (result.match(new RegExp(alone, "g")) ?? []).length <= asks.length) {
    rules.push(["process", alone]);
  }
  return rules;
}

/** A temporary name is a fixed part and a random one, of a fixed length or a number. */
function isSameKindOfName(was: Noise, now: Noise): boolean {
  if (was.kind !== now.kind) return false;
  if (was.kind !== "temporary" || was.value.length === now.value.length) return true;
  return was.value.replace(/\d+/g, "0") === now.value.replace(/\d+/g, "0");
}

function compareTexts(was: string, now: string, command: string): Comparison {
  if (was === now) return { difference: null, staleNames: [] };
  const read = noiseReader(rulesFor(command, was));
  const [before, later] = [read(was), read(now)];
  const differs = (a: string, b: string): Comparison => {
    let at = 0;
    while (at < a.length && a[at] === b[at]) at++;
    return { difference: `${excerpt(a, at)} became ${excerpt(b, at)}`, staleNames: [] };
  };
  if (before.rest !== later.rest) return differs(before.rest, later.rest);
  if (before.noise.length !== later.noise.length) return differs(was, now);
  const staleNames: string[] = [];
  for (const [at, old] of before.noise.entries()) {
    const fresh = later.noise[at] as Noise;
    if (old.value === fresh.value) continue;
    if (!isSameKindOfName(old, fresh) || (old.kind === "epoch" && RANDOM.test(command))) {
      return differs(old.value, fresh.value);
    }
    if (!NAMELESS.has(old.kind)) staleNames.push(old.kind === "commit" ? old.value.slice(0, SHORT_HASH) : old.value);
  }
  return { difference: null, staleNames };
}

function textOf(message: Message): string {
  if (message.role !== "assistant") return message.content;
  return [message.content.trim(), ...message.toolCalls.map((call) => `${call.name} ${call.arguments}`)].join("\n");
}

function nameOf(message: Message, cause: AssistantMessage | undefined): string {
  if (message.role !== "tool") return `the ${message.role} message`;
  const call = cause?.toolCalls.find(({ id }) => id === message.toolCallId);
  return call ? `the result of ${call.name}` : "a tool's result";
}

function compareMessages(was: Message | undefined, now: Message | undefined, cause?: AssistantMessage): Comparison {
  const differs = (difference: string): Comparison => ({ difference, staleNames: [] });
  if (!was || !now) {
    const message = (was ?? now) as Message;
    return differs(`${nameOf(message, cause)} ${excerpt(textOf(message), 0)} is ${was ? "missing" : "new"}`);
  }
  if (was.role !== now.role) return differs(`${nameOf(now, cause)} stands in place of ${nameOf(was, cause)}`);
  const answers = (message: Message) =>
    cause?.toolCalls.find(({ id }) => message.role === "tool" && id === message.toolCallId);
  if (answers(was) !== answers(now)) return differs(`${nameOf(was, cause)} is missing`);
  const found = compareTexts(textOf(was), textOf(now), commandOf(was, cause));
  return found.difference === null ? found : differs(`${nameOf(was, cause)} differs: ${found.difference}`);
}

function compareSettings(recorded: Shown, sent: Shown): string | null {
  if (settingsKey(recorded.templateArgs ?? {}) !== settingsKey(sent.templateArgs ?? {})) {
    return "the chat template's arguments differ";
  }
  const read = noiseReader();
  const quiet = (value: unknown): unknown => {
    if (typeof value === "string") return read(value).rest;
    if (Array.isArray(value)) return value.map(quiet);
    return isRecord(value) ? Object.fromEntries(Object.entries(value).map(([key, each]) => [key, quiet(each)])) : value;
  };
  const [was, now] = [(recorded.tools ?? []).map(quiet), (sent.tools ?? []).map(quiet)];
  return settingsKey(was) === settingsKey(now) ? null : toolsDifference(was, now);
}

/**
 * For a turn that continues another, the messages are those after that one's reply, which is `cause`. For any other
 * they are the whole conversation.
 */
export function compareCalls(recorded: Shown, sent: Shown, cause: AssistantMessage | undefined): Comparison {
  const settings = compareSettings(recorded, sent);
  if (settings !== null) return { difference: settings, staleNames: [] };
  const inOrder = ({ messages }: Shown) => withResultsInOrder(cause ? inCallOrder(messages, cause) : messages);
  const [was, now] = [inOrder(recorded), inOrder(sent)];
  const names = new Set<string>();
  let latest = cause;
  for (let at = 0; at < Math.max(was.length, now.length); at++) {
    const message = was[at];
    const found = compareMessages(message, now[at], latest);
    if (found.difference !== null) return found;
    for (const name of found.staleNames) names.add(name);
    if (message?.role === "assistant") latest = message;
  }
  return { difference: null, staleNames: [...names] };
}

/** Where a number stands for a process, a session or a port. */
const NUMBER_IN_USE =
  /(?:\b(?:kill|wait|ps|strace|gdb|renice|lsof|fuser|nc|pid|port|process|session)\b[^\n;|&]{0,80}|(?:id|pid|port)\W{1,5}|\/proc\/|[\w\]]:)$/i;

/** One of the names that the reply makes use of. Its reasoning has no effect, and does not count. */
export function staleNameIn(reply: AssistantMessage, names: readonly string[]): string | undefined {
  const text = textOf(reply).replace(/\\[nt]/g, "\n");
  return names.find((name) => {
    for (let at = text.indexOf(name); at >= 0; at = text.indexOf(name, at + 1)) {
      if (name.length >= SHORT_HASH) return true;
      const [before, next] = [text.slice(Math.max(at - 100, 0), at), text[at + name.length] ?? ""];
      if (/\w/.test(before.slice(-1) + next)) continue;
      if (!/^\d+$/.test(name) || NUMBER_IN_USE.test(before)) return true;
    }
    return false;
  });
}
