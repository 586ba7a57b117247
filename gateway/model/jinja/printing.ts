// How Python prints values.
import { cannot, isView, Markup, typeName, Undefined, unmarked, type Value } from "./values.js";

const ESCAPES: Readonly<Record<string, string>> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", " ": " " };
const ENTITIES: Readonly<Record<string, string>> = { "&": "amp", "<": "lt", ">": "gt", '"': "#34", "'": "#39" };

function floatText(number: number): string {
  if (!Number.isFinite(number)) return String(number);
  if (Object.is(number, -0)) return "-0.0";
  const [digits, power = ""] = number.toExponential().split("e");
  if (Number(power) < -4 || Number(power) >= 16) return `${digits}e${power[0]}${power.slice(1).padStart(2, "0")}`;
  return Number.isInteger(number) ? `${number}.0` : String(number);
}

const hex = (char: string, width: number): string => (char.codePointAt(0) ?? 0).toString(16).padStart(width, "0");

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escapeOf = (char: string): string =>
    ESCAPES[char] ??
    (char.length > 1 ? `\\U${hex(char, 8)}` : char > "\xff" ? `\\u${hex(char, 4)}` : `\\x${hex(char, 2)}`);
  return quote + text.replace(/[\\\p{C}\p{Z}]/gu, escapeOf).replaceAll(quote, `\\${quote}`) + quote;
}

export function repr(value: Value): string {
  if (value instanceof Markup) return `Markup(${quoted(value.text)})`;
  if (value instanceof Undefined) return "Undefined";
  return typeof value === "string" ? quoted(value) : str(value);
}

export function str(value: Value): string {
  if (typeof value === "string") return value;
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number") return floatText(value).replace("Infinity", "inf").toLowerCase();
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value === null) return "None";
  if (value instanceof Undefined) return "";
  if (value instanceof Markup) return value.text;
  if (value instanceof Map) return `{${[...value].map(([key, each]) => `${repr(key)}: ${repr(each)}`).join(", ")}}`;
  // Python would print an address in memory.
  if (!Array.isArray(value)) return `<${typeName(value)}>`;
  const items = value.map(repr).join(", ");
  if (value.kind === "tuple") return `(${items}${value.length === 1 ? "," : ""})`;
  return value.kind ? `${value.kind}([${items}])` : `[${items}]`;
}

export const escapeHtml = (value: Value): string =>
  value instanceof Markup ? value.text : str(value).replace(/[&<>"']/g, (char) => `&${ENTITIES[char]};`);

export interface DumpOptions {
  readonly indent?: string | undefined;
  readonly separators?: readonly string[] | undefined;
  readonly ensureAscii?: boolean;
  readonly sortKeys?: boolean;
}

/** `json.dumps`. */
export function dumps(whole: Value, { indent, separators, ensureAscii, sortKeys }: DumpOptions = {}): string {
  const [comma, colon] = separators ?? [indent === undefined ? ", " : ",", ": "];
  const line = (depth: number): string => (indent === undefined ? "" : `\n${indent.repeat(depth)}`);
  const block = (brackets: string, parts: readonly string[], depth: number): string =>
    parts.length === 0
      ? brackets
      : brackets[0] + line(depth + 1) + parts.join(comma + line(depth + 1)) + line(depth) + brackets[1];

  const dump = (value: Value, depth: number): string => {
    if (typeof value === "string" || typeof value === "boolean" || value === null) return JSON.stringify(value);
    if (typeof value === "bigint") return String(value);
    if (typeof value === "number") return floatText(value);
    if (value instanceof Markup) return dump(unmarked(value), depth);
    if (Array.isArray(value) && !isView(value)) {
      const items = value.map((item) => dump(item, depth + 1));
      return block("[]", items, depth);
    }
    if (!(value instanceof Map)) return cannot("write as JSON", value);
    const entries = sortKeys ? [...value].sort(([a], [b]) => ((a ?? 0) < (b ?? 0) ? -1 : 1)) : [...value];
    const members = entries.map(
      ([key, member]) => JSON.stringify(typeof key === "string" ? key : dump(key, 0)) + colon + dump(member, depth + 1),
    );
    return block("{}", members, depth);
  };
  const text = dump(whole, 0);
  return ensureAscii ? text.replace(/[\x7f-\uffff]/g, (char) => `\\u${hex(char, 4)}`) : text;
}

export function strftime(date: Date, format: string): string {
  const named = (options: Intl.DateTimeFormatOptions): string => date.toLocaleDateString("en-US", options);
  const numbers: Readonly<Record<string, number>> = {
    Y: date.getFullYear(),
    y: date.getFullYear() % 100,
    m: date.getMonth() + 1,
    d: date.getDate(),
    H: date.getHours(),
    I: date.getHours() % 12 || 12,
    M: date.getMinutes(),
    S: date.getSeconds(),
  };
  return format.replace(/%(-?)(.)/g, (whole, unpadded: string, code: string) => {
    if (code in numbers) return String(numbers[code]).padStart(unpadded ? 1 : 2, "0");
    if ("bB".includes(code)) return named({ month: code === "b" ? "short" : "long" });
    if ("aA".includes(code)) return named({ weekday: code === "a" ? "short" : "long" });
    if (code === "p") return date.getHours() < 12 ? "AM" : "PM";
    if (code === "%") return code;
    throw new Error(`strftime_now does not support ${whole}`);
  });
}
