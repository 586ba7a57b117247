import type { z } from "zod";

/** `undefined` when the text is not JSON. */
export function tryParseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

const MAX_NESTING = 64;
const MAX_VALUES = 200_000;
const [TOO_DEEP, TOO_WIDE] = [`nests deeper than ${MAX_NESTING} levels`, `holds more than ${MAX_VALUES} values`];

/** As `excessOf` counts them. */
export function countValues(json: unknown): number {
  const members = typeof json === "object" && json !== null ? Object.values(json) : [];
  return members.reduce((count: number, member) => count + countValues(member), 1);
}

/** Says how parsed JSON is too deep or too wide to handle without overflowing a stack or stalling, or gives null. */
export function excessOf(json: unknown, valuesElsewhere = 0): string | null {
  let values = valuesElsewhere;
  const visit = (value: unknown, depth: number): string | null => {
    if (++values > MAX_VALUES) return TOO_WIDE;
    if (typeof value !== "object" || value === null) return null;
    if (depth === MAX_NESTING) return TOO_DEEP;
    for (const child of Array.isArray(value) ? value : Object.values(value)) {
      const excess = visit(child, depth + 1);
      if (excess) return excess;
    }
    return null;
  };
  return visit(json, 0);
}

/** Such a number has lost digits by the time that it is read, so an id or an expected answer would be another one. */
export function inexactNumberIn(value: unknown): string | null {
  if (typeof value === "bigint" || (typeof value === "number" && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER)))
    return `holds the number ${value}, which cannot be passed on exactly; write it as a string`;
  for (const child of typeof value === "object" && value !== null ? Object.values(value) : []) {
    const problem = inexactNumberIn(child);
    if (problem) return problem;
  }
  return null;
}

/** The offset after the quote that closes the string which opens at `start`, or -1. */
export function stringEnd(text: string, start: number): number {
  const quote = text.charAt(start);
  for (let at = text.indexOf(quote, start + 1); at >= 0; at = text.indexOf(quote, at + 1)) {
    let before = at - 1;
    while (text[before] === "\\") before--;
    if ((at - before) % 2 === 1) return at + 1;
  }
  return -1;
}

/** The offset of each bracket, comma and colon that is not in a string. It keeps no stack, so any nesting is safe. */
export function* jsonMarks(text: string): Generator<number> {
  const mark = /["[\]{},:]/g;
  while (mark.test(text)) {
    const at = mark.lastIndex - 1;
    if (text[at] !== '"') yield at;
    else {
      const end = stringEnd(text, at);
      if (end < 0) return;
      mark.lastIndex = end;
    }
  }
}

/** The text of each value directly inside the first JSON object or array (keys too), with its offset. */
export function* jsonMembers(text: string): Generator<{ text: string; offset: number }> {
  let depth = 0;
  let start = 0;
  for (const at of jsonMarks(text)) {
    const mark = text[at];
    if (mark === "{" || mark === "[") {
      if (++depth === 1) start = at + 1;
    } else if (mark === "}" || mark === "]" ? depth-- === 1 : depth === 1) {
      const member = text.slice(start, at).trimStart();
      if (member) yield { text: member.trimEnd(), offset: at - member.length };
      if (depth === 0) return;
      start = at + 1;
    }
  }
}

/** The text of one field of a valid JSON object. Of equal keys the last counts, as in `JSON.parse`. */
export function jsonField(text: string, key: string): string | undefined {
  const members = Array.from(jsonMembers(text), (member) => member.text);
  const at = members.findLastIndex((member, index) => index % 2 === 0 && JSON.parse(member) === key);
  return at < 0 ? undefined : members[at + 1];
}

/** The rest of a list that holds no list, object or string, and of an empty list or object. */
const [FLAT_REST, EMPTY_REST] = [/[^[\]{}"]*\]/y, /\s*[\]}]/y];

/**
 * The same bounds for text that is yet to be parsed, which can take seconds and a hundred times its size. Text that is
 * too short for that always gives null, so `excessOf` must follow. With `skipsFlatLists`, a list of numbers counts as one.
 */
export function excessInText(text: string, skipsFlatLists = false): string | null {
  if (text.length <= 2 * MAX_VALUES) return null;
  const skipped = skipsFlatLists ? [FLAT_REST, EMPTY_REST] : [EMPTY_REST];
  const mark = /["[\]{},]/g;
  let [depth, values, leaves] = [0, 1, 0];
  while (mark.test(text)) {
    const char = text[mark.lastIndex - 1];
    if (char === ",") values++;
    else if (char === '"') {
      const end = stringEnd(text, mark.lastIndex - 1);
      if (end < 0) return null;
      [mark.lastIndex, leaves] = [end, leaves + 1];
    } else if (char === "]" || char === "}") {
      depth--;
    } else if (depth === MAX_NESTING) return TOO_DEEP;
    else {
      const rest = skipped.find((each) => Object.assign(each, { lastIndex: mark.lastIndex }).test(text));
      if (rest) [mark.lastIndex, leaves] = [rest.lastIndex, leaves + 1];
      else [depth, values] = [depth + 1, values + 1];
    }
    if (values > MAX_VALUES) return TOO_WIDE;
    // The value has ended, or the text is not JSON. A parser stops here too.
    if (depth <= 0 || leaves > 2 * values) return null;
  }
  return null;
}

/** For text from outside: `undefined` when it is not JSON, or is past the bounds of `excessOf`. */
export function tryParseBounded(text: string): unknown {
  const value = excessInText(text) ? undefined : tryParseJson(text);
  return excessOf(value) ? undefined : value;
}

/** The object that this text holds, or undefined if it holds anything else or is past the bounds of `excessOf`. */
export function tryParseObject(text: string): Record<string, unknown> | undefined {
  const value = tryParseBounded(text);
  return isRecord(value) ? value : undefined;
}

/** Null reads as a field that was left out, since tables and other languages write it for one. */
export const orDefault = <T, D>(schema: z.ZodType<T>, fallback: D): z.ZodType<NonNullable<T> | D> =>
  schema.nullish().transform((value) => value ?? fallback);
