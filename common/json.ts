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

/** As `excessOf` counts them. */
export function countValues(json: unknown): number {
  const members = typeof json === "object" && json !== null ? Object.values(json) : [];
  return members.reduce((count: number, member) => count + countValues(member), 1);
}

/** Says how parsed JSON is too deep or too wide to handle without overflowing a stack or stalling, or gives null. */
export function excessOf(json: unknown, valuesElsewhere = 0): string | null {
  let values = valuesElsewhere;
  const visit = (value: unknown, depth: number): string | null => {
    if (++values > MAX_VALUES) return `holds more than ${MAX_VALUES} values`;
    if (typeof value !== "object" || value === null) return null;
    if (depth === MAX_NESTING) return `nests deeper than ${MAX_NESTING} levels`;
    for (const child of Array.isArray(value) ? value : Object.values(value)) {
      const excess = visit(child, depth + 1);
      if (excess) return excess;
    }
    return null;
  };
  return visit(json, 0);
}

/** The text of each value directly inside a valid JSON object or array (keys too), with its offset. */
export function* jsonMembers(text: string): Generator<{ text: string; offset: number }> {
  let depth = 0;
  let start = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') {
      for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
    } else if (char === "{" || char === "[") {
      if (++depth === 1) start = at + 1;
    } else if (char === "}" || char === "]" ? depth-- === 1 : depth === 1 && (char === "," || char === ":")) {
      const member = text.slice(start, at).trimStart();
      if (member) yield { text: member.trimEnd(), offset: at - member.length };
      start = at + 1;
    }
  }
}

/** The object that this text holds, or undefined if it holds anything else or is past the bounds of `excessOf`. */
export function tryParseObject(text: string): Record<string, unknown> | undefined {
  const value = tryParseJson(text);
  return isRecord(value) && !excessOf(value) ? value : undefined;
}

/** Null reads as a field that was left out, since tables and other languages write it for one. */
export const orDefault = <T, D>(schema: z.ZodType<T>, fallback: D): z.ZodType<NonNullable<T> | D> =>
  schema.nullish().transform((value) => value ?? fallback);
