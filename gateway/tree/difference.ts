// Puts the first difference between two requests into words, for people who must find out why a row branched.
import { isRecord } from "../../common/json.js";
import type { Message } from "../turn/types.js";
import { settingsKey } from "./history.js";

const BEFORE_CHARS = 20;
const AFTER_CHARS = 40;

function textOf(message: Message): string {
  const calls = message.role === "assistant" ? message.toolCalls : [];
  return [message.content, ...calls.map(({ id, name, arguments: text }) => `${id} ${name} ${text}`)].join(" ");
}

export function excerpt(text: string, at: number): string {
  const [start, end] = [Math.max(at - BEFORE_CHARS, 0), at + AFTER_CHARS];
  return JSON.stringify(
    `${start > 0 ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`.toWellFormed(),
  );
}

export function messageDifference(was: Message | undefined, now: Message): string {
  if (!was) return excerpt(textOf(now), 0);
  if (was.role !== now.role) return `${excerpt(textOf(now), 0)} replaces a message of the ${was.role}`;
  const [before, after] = [textOf(was), textOf(now)];
  if (before === after) return "only its name or call id differs";
  let at = 0;
  while (before[at] === after[at]) at++;
  return `${excerpt(before, at)} became ${excerpt(after, at)}`;
}

export function toolsDifference(was: readonly unknown[], now: readonly unknown[]): string {
  const byName = (tools: readonly unknown[]): Map<string, string> =>
    new Map(
      tools.map((tool) => [
        isRecord(tool) && isRecord(tool.function) ? String(tool.function.name) : "",
        settingsKey(tool),
      ]),
    );
  const [before, after] = [byName(was), byName(now)];
  const name = [...after.keys(), ...before.keys()].find((each) => before.get(each) !== after.get(each));
  if (name === undefined) return "the tools are in another order";
  const change = !before.has(name) ? "was added" : after.has(name) ? "was changed" : "was removed";
  return `the tool ${excerpt(name, 0)} ${change}`;
}
