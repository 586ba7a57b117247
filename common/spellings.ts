// `JSON.parse` loses what Python keeps and templates print: `1.0`, the digits of a big integer, and the place of a key
// such as "2". These are noted beside the parsed objects, so that the rest of the gateway works on plain values.
import { jsonMarks, tryParseObject } from "./json.js";

export interface Spelling {
  readonly keys: Set<string>;
  /** Each number member's own text. */
  readonly numbers: Map<string, string>;
}

const spellings = new WeakMap<object, Spelling>();

export const spellingOf = (container: object): Spelling | undefined => spellings.get(container);

/** For a copy that has the same keys and numbers. */
export function withSpellingOf<T extends object>(original: object, copy: T): T {
  const spelling = spellings.get(original) ?? { keys: new Set(), numbers: new Map() };
  spellings.set(original, spelling).set(copy, spelling);
  return copy;
}

interface Open {
  readonly container: unknown;
  readonly isArray: boolean;
  readonly spelling: Spelling;
  /** Of the member that is being read. */
  key: string;
}

function open(container: unknown, isArray: boolean): Open {
  const spelling = (typeof container === "object" && container && spellings.get(container)) || {
    keys: new Set(),
    numbers: new Map(),
  };
  // Of two equal keys the later one wins, so what the earlier one left is cleared.
  spelling.keys.clear();
  spelling.numbers.clear();
  if (typeof container === "object" && container) spellings.set(container, spelling);
  return { container, isArray, spelling, key: "0" };
}

/** `value` must be what `JSON.parse` gave for `text`. */
export function keepJsonSpelling(value: unknown, text: string): void {
  const stack: Open[] = [];
  let start = 0;
  for (const at of jsonMarks(text)) {
    const [mark, before, top] = [text[at], text.slice(start, at).trim(), stack.at(-1)];
    start = at + 1;
    if (!top || mark === "{" || mark === "[") {
      const members = Object(top?.container);
      stack.push(open(top ? Object.hasOwn(members, top.key) && members[top.key] : value, mark === "["));
    } else if (mark === ":") {
      top.key = String(JSON.parse(before));
      top.spelling.keys.add(top.key);
    } else {
      if (/^-?\d/.test(before)) top.spelling.numbers.set(top.key, before);
      if (mark !== ",") stack.pop();
      else if (top.isArray) top.key = String(Number(top.key) + 1);
    }
  }
}

export function parseObjectExactly(text: string): Record<string, unknown> | undefined {
  const value = tryParseObject(text);
  if (value) keepJsonSpelling(value, text);
  return value;
}
