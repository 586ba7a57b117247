// How Python prints and compares values.
import { digitsOf, itemsOf, membersOf, type Value } from "./values.js";

/** What `str.isspace` accepts, which is not JavaScript's set. */
const WHITESPACE =
  "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000";
const ESCAPES: Readonly<Record<string, string>> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", " ": " " };

export function strip(text: string, method: string, chars = WHITESPACE): string {
  let [start, end] = [0, text.length];
  while (method !== "rstrip" && start < end && chars.includes(text.charAt(start))) start++;
  while (method !== "lstrip" && start < end && chars.includes(text.charAt(end - 1))) end--;
  return text.slice(start, end);
}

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

const repr = (value: Value): string => (typeof value.value === "string" ? quoted(value.value) : str(value));

export function str(value: Value): string {
  const [items, members] = [itemsOf(value), membersOf(value)];
  if (items) return `[${items.map(repr).join(", ")}]`;
  if (members) return `{${[...members].map(([key, member]) => `${quoted(key)}: ${repr(member)}`).join(", ")}}`;
  if (value.type === "IntegerValue") return digitsOf(value);
  if (value.type === "FloatValue") return floatText(Number(value.value)).replace("Infinity", "inf");
  if (value.type === "BooleanValue") return value.value ? "True" : "False";
  return value.type === "NullValue" ? "None" : String(value.value ?? "");
}

export interface DumpOptions {
  readonly indent: number | undefined;
  readonly separators: readonly string[] | undefined;
  readonly ensureAscii: boolean;
  readonly sortKeys: boolean;
}

/** `json.dumps`. */
export function dumps(value: Value, options: DumpOptions, depth = 0): string {
  const { indent, separators: [comma, colon] = [indent === undefined ? ", " : ",", ": "] } = options;
  const string = (text: string): string =>
    options.ensureAscii
      ? JSON.stringify(text).replace(/[\x7f-\uffff]/g, (char) => `\\u${hex(char, 4)}`)
      : JSON.stringify(text);
  const line = (level: number): string => (indent === undefined ? "" : `\n${" ".repeat(indent * level)}`);
  const block = (brackets: string, parts: readonly string[]): string =>
    parts.length === 0
      ? brackets
      : brackets[0] + parts.map((part) => line(depth + 1) + part).join(comma) + line(depth) + brackets[1];

  const [items, members] = [itemsOf(value), membersOf(value)];
  if (items)
    return block(
      "[]",
      items.map((item) => dumps(item, options, depth + 1)),
    );
  if (members) {
    const entries = options.sortKeys ? [...members].sort(([a], [b]) => (a < b ? -1 : 1)) : [...members];
    return block(
      "{}",
      entries.map(([key, member]) => string(key) + colon + dumps(member, options, depth + 1)),
    );
  }
  if (typeof value.value === "string") return string(value.value);
  if (value.type === "UndefinedValue") throw new Error("an undefined value cannot be written as JSON");
  if (value.type === "IntegerValue") return digitsOf(value);
  return value.type === "FloatValue" ? floatText(Number(value.value)) : JSON.stringify(value.value ?? null);
}

export function equal(a: Value, b: Value | undefined): boolean {
  if (!b) return false;
  const [items, otherItems, members, otherMembers] = [itemsOf(a), itemsOf(b), membersOf(a), membersOf(b)];
  if (items && otherItems)
    return items.length === otherItems.length && items.every((item, at) => equal(item, otherItems[at]));
  if (members && otherMembers)
    return (
      members.size === otherMembers.size && [...members].every(([key, member]) => equal(member, otherMembers.get(key)))
    );
  const plain = ({ type, value }: Value): unknown => (typeof value === "boolean" ? Number(value) : (value ?? type));
  return plain(a) === plain(b);
}

export function strftime(date: Date, format: string): string {
  const named = (options: Intl.DateTimeFormatOptions): string => date.toLocaleDateString("en-US", options);
  const numbers: Readonly<Record<string, number>> = {
    Y: date.getFullYear(),
    y: date.getFullYear() % 100,
    m: date.getMonth() + 1,
    d: date.getDate(),
    H: date.getHours(),
    M: date.getMinutes(),
    S: date.getSeconds(),
  };
  return format.replace(/%(-?)(.)/g, (whole, unpadded: string, code: string) => {
    if (code in numbers) return String(numbers[code]).padStart(unpadded ? 1 : 2, "0");
    if ("bB".includes(code)) return named({ month: code === "b" ? "short" : "long" });
    if ("aA".includes(code)) return named({ weekday: code === "a" ? "short" : "long" });
    if (code === "%") return code;
    throw new Error(`strftime_now does not support ${whole}`);
  });
}
