// `JSON.parse` loses what Python keeps and templates print: `1.0`, the digits of a big integer, and the place of a key
// such as "2". These are noted beside the parsed objects, so that the rest of the gateway works on plain values.
import { tryParseObject } from "./json.js";

export interface Spelling {
  readonly keys: Set<string>;
  /** Each number member's own text. */
  readonly numbers: Map<string, string>;
}

const NUMBER = /-?\d[\d.eE+-]*/y;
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
  /** Null in an object, while the next string is a key. */
  key: string | null;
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
  return { container, isArray, spelling, key: isArray ? "0" : null };
}

function endOfString(text: string, start: number): number {
  let at = start + 1;
  while (text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
  return at;
}

/** `value` must be what `JSON.parse` gave for `text`. */
export function noteSpellings(value: unknown, text: string): void {
  const stack: Open[] = [];
  for (let at = 0; at < text.length; at++) {
    const [char, top] = [text.charAt(at), stack.at(-1)];
    if (char === '"') {
      const end = endOfString(text, at);
      if (top?.key === null) {
        top.key = String(JSON.parse(text.slice(at, end + 1)));
        top.spelling.keys.add(top.key);
      }
      at = end;
    } else if (char === "{" || char === "[") {
      const members = Object(top?.container);
      const key = top?.key ?? "";
      stack.push(open(top ? Object.hasOwn(members, key) && members[key] : value, char === "["));
    } else if (char === "}" || char === "]") {
      stack.pop();
    } else if (char === "," && top) {
      top.key = top.isArray ? String(Number(top.key) + 1) : null;
    } else if (char === "-" || (char >= "0" && char <= "9")) {
      NUMBER.lastIndex = at;
      const [number = char] = NUMBER.exec(text) ?? [];
      top?.spelling.numbers.set(top.key ?? "", number);
      at += number.length - 1;
    }
  }
}

export function parseObjectExactly(text: string): Record<string, unknown> | undefined {
  const value = tryParseObject(text);
  if (value) noteSpellings(value, text);
  return value;
}
