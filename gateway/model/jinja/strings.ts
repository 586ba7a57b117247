// The methods of Python's `str`.
import { repr, str } from "./printing.js";
import {
  asIndex,
  asText,
  type Callable,
  cannot,
  charactersOf,
  isTrue,
  itemsOf,
  numberOf,
  taking,
  tuple,
  type Value,
} from "./values.js";

/** What `str.isspace` accepts, which is not JavaScript's set. */
export const WHITESPACE =
  "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000";
const LINE_ENDS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029";
const WORD = new RegExp(`[^${WHITESPACE}]+`, "g");
const LINE = new RegExp(`([^${LINE_ENDS}]*)(?:\r\n|[${LINE_ENDS}]|$)`, "g");

export function strip(text: string, chars: Value, side?: "left" | "right"): string {
  const stripped = chars === null ? WHITESPACE : charactersOf(asText(chars));
  const all = typeof stripped === "string" ? text : [...text];
  let [start, end] = [0, all.length];
  while (side !== "right" && start < end && stripped.includes(all[start] ?? "")) start++;
  while (side !== "left" && start < end && stripped.includes(all[end - 1] ?? "")) end--;
  return typeof all === "string" ? all.slice(start, end) : all.slice(start, end).join("");
}

export const linesOf = (text: string, keepsEnds = false): string[] =>
  [...text.matchAll(LINE)].slice(0, -1).map((match) => match[keepsEnds ? 0 : 1] ?? "");

export function capitalize(text: string): string {
  const [first = ""] = text;
  return first.toUpperCase() + text.slice(first.length).toLowerCase();
}

/** A negative limit means none. */
function split(text: string, separator: string | null, limit: number): string[] {
  if (separator === "") throw new Error("cannot split at an empty separator");
  if (separator === null) {
    const words = [...text.matchAll(WORD)];
    const rest = words[limit];
    return rest ? [...words.slice(0, limit).map(String), text.slice(rest.index)] : words.map(String);
  }
  const parts = text.split(separator);
  return limit < 0 || parts.length <= limit ? parts : [...parts.slice(0, limit), parts.slice(limit).join(separator)];
}

const reversed = (text: string): string => [...text].reverse().join("");

export function replace(text: string, old: string, replacement: string, count: number): string {
  const parts = old === "" ? ["", ...text, ""] : text.split(old);
  if (count < 0 || count >= parts.length - 1) return parts.join(replacement);
  return parts.slice(0, count + 1).join(replacement) + old + parts.slice(count + 1).join(old);
}

/** `text % values`. */
export function interpolate(text: string, values: readonly Value[]): string {
  const unused = [...values];
  const filled = text.replace(/%(.?)/gs, (whole, code: string) => {
    if (code === "%") return code;
    const value = unused.shift();
    if (value === undefined) throw new Error("a format has too few values");
    if (code === "s" || code === "r") return code === "s" ? str(value) : repr(value);
    if (code !== "d") throw new Error(`the format ${whole} is not supported`);
    const number = numberOf(value) ?? cannot("format as a number", value);
    return String(typeof number === "number" ? BigInt(Math.trunc(number)) : number);
  });
  if (unused.length > 0) throw new Error("a format has too many values");
  return filled;
}

const format =
  (text: string): Callable =>
  (args, keywords) => {
    let next = 0;
    return text.replace(/\{\{|\}\}|\{([^{}]*)\}/g, (whole, field: string | undefined) => {
      if (field === undefined) return whole.slice(1);
      const value = /^\d*$/.test(field) ? args[field === "" ? next++ : Number(field)] : keywords.get(field);
      if (value === undefined) throw new Error(`the format ${whole} has no value, or is not supported`);
      return str(value);
    });
  };

const alternatives = (value: Value): string[] => (Array.isArray(value) ? value : [value]).map(asText);

const position = (text: string, at: number): bigint => BigInt(at < 0 ? at : charactersOf(text.slice(0, at)).length);
const around = (text: string, separator: string, at: number): Value =>
  tuple(text.slice(0, at), separator, text.slice(at + separator.length));

type Method = (text: string) => Callable;
const method =
  (names: readonly string[], body: (text: string, ...values: Value[]) => Value): Method =>
  (text) =>
    taking(names, (...values) => body(text, ...values));

export const STRING_METHODS: ReadonlyMap<string, Method> = new Map(
  Object.entries({
    format,
    strip: method(["chars"], (text, chars = null) => strip(text, chars)),
    lstrip: method(["chars"], (text, chars = null) => strip(text, chars, "left")),
    rstrip: method(["chars"], (text, chars = null) => strip(text, chars, "right")),
    upper: method([], (text) => text.toUpperCase()),
    lower: method([], (text) => text.toLowerCase()),
    capitalize: method([], capitalize),
    title: method([], (text) => text.replace(/\p{Cased}+/gu, capitalize)),
    startswith: method(["prefix"], (text, prefix) => alternatives(prefix).some((each) => text.startsWith(each))),
    endswith: method(["suffix"], (text, suffix) => alternatives(suffix).some((each) => text.endsWith(each))),
    removeprefix: method(["prefix"], (text, prefix) =>
      text.startsWith(asText(prefix)) ? text.slice(asText(prefix).length) : text,
    ),
    removesuffix: method(["suffix"], (text, suffix) =>
      text.endsWith(asText(suffix)) ? text.slice(0, text.length - asText(suffix).length) : text,
    ),
    split: method(["sep", "maxsplit"], (text, sep = null, limit = -1n) =>
      split(text, sep === null ? null : asText(sep), asIndex(limit)),
    ),
    rsplit: method(["sep", "maxsplit"], (text, sep = null, limit = -1n) =>
      split(reversed(text), sep === null ? null : reversed(asText(sep)), asIndex(limit))
        .map(reversed)
        .reverse(),
    ),
    splitlines: method(["keepends"], (text, keepsEnds = false) => linesOf(text, isTrue(keepsEnds))),
    partition: method(["sep"], (text, sep) => {
      const at = text.indexOf(asText(sep));
      return at < 0 ? tuple(text, "", "") : around(text, asText(sep), at);
    }),
    rpartition: method(["sep"], (text, sep) => {
      const at = text.lastIndexOf(asText(sep));
      return at < 0 ? tuple("", "", text) : around(text, asText(sep), at);
    }),
    replace: method(["old", "new", "count"], (text, old, replacement, count = -1n) =>
      replace(text, asText(old), asText(replacement), asIndex(count)),
    ),
    join: method(["iterable"], (text, items) => itemsOf(items).map(asText).join(text)),
    find: method(["sub"], (text, sub) => position(text, text.indexOf(asText(sub)))),
    index: method(["sub"], (text, sub) => {
      if (!text.includes(asText(sub))) throw new Error(`${repr(sub)} is not in the string`);
      return position(text, text.indexOf(asText(sub)));
    }),
    rfind: method(["sub"], (text, sub) => position(text, text.lastIndexOf(asText(sub)))),
    count: method(["sub"], (text, sub) => BigInt(split(text, asText(sub), -1).length - 1)),
    isdigit: method([], (text) => /^\p{Nd}+$/u.test(text)),
    isalpha: method([], (text) => /^\p{L}+$/u.test(text)),
    isalnum: method([], (text) => /^[\p{L}\p{N}]+$/u.test(text)),
    isspace: method([], (text) => text !== "" && strip(text, null) === ""),
  }),
);
