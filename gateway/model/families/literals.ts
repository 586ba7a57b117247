// Turns values in Python's notation, or a model's own, into JSON text. Numbers, key order and spacing stay as written.
import { stringEnd, tryParseJson } from "../../../common/json.js";
import { unbroken } from "./scanner.js";
import type { ContentArgs } from "./spec.js";

export type Notation = Pick<ContentArgs, "string_delims" | "unquoted_keys" | "python_literals">;
export const PYTHON: Notation = { python_literals: true };

interface Read {
  readonly json: string;
  readonly end: number;
}

export const quoted = (text: string): string => JSON.stringify(unbroken(text));

export const objectOf = (members: Iterable<readonly [key: string, json: string]>): string =>
  `{${Array.from(members, ([key, json]) => `${quoted(key)}: ${json}`).join(", ")}}`;

function matchAt(sticky: RegExp, text: string, at: number): RegExpExecArray | null {
  sticky.lastIndex = at;
  return sticky.exec(text);
}

const CONSTANTS = new Map(Object.entries({ True: "true", False: "false", None: "null" }));
const ESCAPES = new Map(Object.entries({ a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v", "\n": "" }));
const ESCAPE = /\\(?:(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U00(?:0[\da-fA-F]|10)[\da-fA-F]{4})|([0-7]{1,3})|(.))/gs;

function pythonString(body: string): string {
  const text = unbroken(body).replace(ESCAPE, (whole, hex?: string, octal?: string, char = "") => {
    if (hex) return String.fromCodePoint(Number.parseInt(hex.slice(1), 16));
    if (octal) return String.fromCodePoint(Number.parseInt(octal, 8));
    return ESCAPES.get(char) ?? (`\\'"`.includes(char) ? char : whole);
  });
  return JSON.stringify(text);
}

const TRIPLE_QUOTE = /'''|"""/y;

function tripleQuoted(text: string, start: number, quotes: string): Read {
  for (let at = start + 3; at < text.length; at += text[at] === "\\" ? 2 : 1)
    if (text.startsWith(quotes, at)) return { json: pythonString(text.slice(start + 3, at)), end: at + 3 };
  return { json: "", end: -1 };
}

/** Undefined if no string starts here. One that is never closed has the end -1, and a faulty one has no JSON. */
function stringAt(text: string, at: number, notation: Notation): Read | undefined {
  const [open, close = ""] = notation.string_delims?.find(([each]) => text.startsWith(each, at)) ?? [];
  if (open) {
    const last = text.indexOf(close, at + open.length);
    return last < 0
      ? { json: "", end: -1 }
      : { json: quoted(text.slice(at + open.length, last)), end: last + close.length };
  }
  if (text[at] !== '"' && !(text[at] === "'" && notation.python_literals)) return undefined;
  const triple = notation.python_literals && matchAt(TRIPLE_QUOTE, text, at);
  if (triple) return tripleQuoted(text, at, triple[0]);
  const end = stringEnd(text, at);
  const written = unbroken(text.slice(at, Math.max(at, end)));
  if (end < 0 || tryParseJson(written) !== undefined) return { json: written, end };
  const isPython = notation.python_literals && !/(?<!\\)\n/.test(written);
  return { json: isPython ? pythonString(written.slice(1, -1)) : "", end };
}

/** Whether the text stops inside a string that could still be closed. */
export function endsInString(text: string, notation: Notation): boolean {
  for (let at = 0; at < text.length; ) {
    const end = stringAt(text, at, notation)?.end ?? at + 1;
    // Only a model's own delimiters and triple quotes can hold a line break.
    if (end < 0) return Boolean(notation.string_delims || matchAt(TRIPLE_QUOTE, text, at)) || !text.includes("\n", at);
    at = end;
  }
  return false;
}

const BARE_KEY = /([^\s:,{}[\]][^:,{}[\]]*):/y;
const WORD = /\w+/y;
const LAST_COMMA = /,\s*[\]}]/y;

/** Reads up to the first comma or closing parenthesis outside the value. */
function valueAt(text: string, start: number, notation: Notation): Read | null {
  const brackets: string[] = [];
  let [json, at, expectsKey] = ["", start, false];
  while (at < text.length && (brackets.length > 0 || !",)".includes(text.charAt(at)))) {
    const char = text.charAt(at);
    const string = stringAt(text, at, notation);
    if (string && !string.json) return null;
    const key = !string && expectsKey && notation.unquoted_keys ? matchAt(BARE_KEY, text, at) : null;
    const word = key?.[0] ?? matchAt(WORD, text, at)?.[0] ?? char;
    if (string) json += string.json;
    else if (key?.[1]) json += `${quoted(key[1].trimEnd())}:`;
    else if (!notation.python_literals) json += word;
    else if (!matchAt(LAST_COMMA, text, at)) json += CONSTANTS.get(word) ?? word;
    at = string?.end ?? at + word.length;

    if (!string && "[{".includes(char)) brackets.push(char);
    if (!string && "]}".includes(char)) brackets.pop();
    if (char.trim()) expectsKey = !string && "{,".includes(char) && brackets.at(-1) === "{";
  }
  return tryParseJson(json) === undefined ? null : { json: json.trim(), end: at };
}

/** Null unless all of the text is one value. Text that is JSON already is not touched. */
export function toJson(text: string, notation: Notation): string | null {
  const written = unbroken(text).trim();
  if (!notation.string_delims && tryParseJson(written) !== undefined) return written;
  if (!(notation.string_delims || notation.unquoted_keys || notation.python_literals)) return null;
  const value = valueAt(text, 0, notation);
  return value?.end === text.length ? value.json : null;
}

const NAME = String.raw`[^\s=,()[\]'"]+`;
const CALL_START = new RegExp(String.raw`\s*(${NAME})\(`, "y");
const CALL_END = /\s*\)\s*,?/y;
const KEYWORD = new RegExp(String.raw`\s*(${NAME})\s*=\s*`, "y");
const RAW_END = new RegExp(String.raw`\s*(?:,\s*(${NAME})\s*=|(?:,\s*)?\)\s*(?:,\s*)?(?:(${NAME})\(|$))`, "y");

/** Whether there is such a tool, or whether it takes this key. */
export type IsOffered = (name: string, key?: string) => boolean;

/**
 * A string with no escapes ends at a quote after which the call can go on. Code such as `print('a', end='')` seems to
 * go on too, so past its first quote only a key or a tool that was offered counts.
 */
function rawStringAt(text: string, start: number, name: string, isOffered: IsOffered): Read | null {
  const quote = text.charAt(start);
  const first = text.indexOf(quote, start + 1);
  for (let at = first; at >= 0; at = text.indexOf(quote, at + 1)) {
    const [rest, key, next] = matchAt(RAW_END, text, at + 1) ?? [];
    if (rest && (at === first || (key ? isOffered(name, key) : !next || isOffered(next))))
      return { json: quoted(text.slice(start + 1, at)), end: at + 1 + rest.search(/\S/) };
  }
  return null;
}

/**
 * Calls such as `[f(a=1), g()]` as a JSON list of `{name, arguments}`. The brackets and commas between them are optional.
 * With `isOffered`, strings have no escapes.
 */
export function pythonCalls(body: string, isOffered?: IsOffered): string | null {
  const text = body
    .trim()
    .replace(/^\[(.*)\]$/s, "$1")
    .trimEnd();
  const calls: string[] = [];
  for (let at = 0; at < text.length; at = CALL_END.lastIndex) {
    const name = matchAt(CALL_START, text, at)?.[1];
    if (!name) return null;
    const members = new Map<string, string>();
    for (at = CALL_START.lastIndex; !matchAt(CALL_END, text, at); ) {
      const key = matchAt(KEYWORD, text, at)?.[1];
      if (!key || members.has(key)) return null;
      const start = KEYWORD.lastIndex;
      const isRaw = isOffered && /['"]/.test(text.charAt(start));
      const value = isRaw ? rawStringAt(text, start, name, isOffered) : valueAt(text, start, PYTHON);
      if (!value) return null;
      members.set(key, value.json);
      at = value.end + Number(text[value.end] === ",");
    }
    calls.push(`{"name": ${quoted(name)}, "arguments": ${objectOf(members)}}`);
  }
  return `[${calls.join(", ")}]`;
}

/**
 * Finds where the first bracketed value ends, in text that comes in pieces. If more of a value follows its bracket, as
 * in `{"a": {}}, "b": 1}`, the bracket was a slip, and there is no end.
 */
export class ValueEnd {
  private state: "open" | "closed" | "endless" = "open";
  private depth = 0;
  private quote = "";
  private isEscaped = false;

  constructor(private readonly quotes: string) {}

  /** The offset after its closing bracket, or -1. With `isLast`, no more text will come. */
  findIn(text: string, from: number, isLast: boolean): number {
    for (let at = from; at < text.length && this.state !== "endless"; at++) {
      const char = text.charAt(at);
      if (this.state === "closed" && !`,]}${this.quotes}`.includes(char)) return at;
      if (this.state === "closed") this.state = "endless";
      else if (this.isEscaped) this.isEscaped = false;
      else if (this.quote) {
        this.isEscaped = char === "\\";
        if (char === this.quote) this.quote = "";
      } else if (this.quotes.includes(char)) this.quote = char;
      else if ("[{(".includes(char)) this.depth++;
      else if ("]})".includes(char) && --this.depth === 0) this.state = "closed";
    }
    return isLast && this.state === "closed" ? text.length : -1;
  }
}
