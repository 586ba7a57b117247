// Finds a request's list of messages, and where each ends, without parsing them. The bytes need not be valid JSON.

const KEYS = ["messages", "input", "contents"];
const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,:[]{}');
/** Passing over more would hold up other sessions. */
const MAX_VALUE_BYTES = 2 ** 20;

function skipSpace(bytes: Buffer, start: number): number {
  let at = start;
  while ((bytes[at] ?? 33) <= 32) at++;
  return at;
}

/** The place of the comma, colon or bracket that follows the value, or -1. */
function afterValue(bytes: Buffer, start: number): number {
  const end = Math.min(bytes.length, start + MAX_VALUE_BYTES);
  let depth = 0;
  for (let at = start; at < end; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      for (at++; at < end && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
    } else if (byte === OPEN_LIST || byte === OPEN_OBJECT) depth++;
    else if (
      byte === CLOSE_LIST || byte === CLOSE_OBJECT ? depth-- === 0 : depth === 0 && (byte === COMMA || byte === COLON)
    )
      return at;
  }
  return -1;
}

/** `start` is just past the list's opening bracket. */
export function findHistory(bytes: Buffer): { key: string; start: number } | null {
  let at = skipSpace(bytes, 0);
  for (let mark = OPEN_OBJECT; bytes[at] === mark; mark = COMMA) {
    const colon = afterValue(bytes, at + 1);
    if (bytes[colon] !== COLON) break;
    const key = bytes
      .toString("latin1", at + 1, colon)
      .trim()
      .slice(1, -1);
    const value = skipSpace(bytes, colon + 1);
    if (bytes[value] === OPEN_LIST && KEYS.includes(key)) return { key, start: value + 1 };
    at = afterValue(bytes, value);
  }
  return null;
}

/** Takes the place of the mark before an item. Gives the end of each item from there on, without the space after it. */
export function* itemEnds(bytes: Buffer, before: number): Generator<number> {
  let mark = skipSpace(bytes, before);
  while (bytes[mark] !== CLOSE_LIST) {
    mark = afterValue(bytes, mark + 1);
    if (mark < 0) return;
    let end = mark;
    while ((bytes[end - 1] as number) <= 32) end--;
    yield end;
  }
}
