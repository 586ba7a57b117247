// JSON for Python's readers. They tell 1.0 from 1, and refuse half a surrogate pair, which a tokenizer reads as U+FFFD.
import { Bytes } from "../../common/bytes.js";
import { spellingOf } from "../../common/spellings.js";

const CHUNK_CHARS = 64 * 1024;

/** Written with a fraction, so that a reader that infers types does not take a column of rewards for integers. */
export class Float {
  constructor(readonly value: number) {}
}

const quoted = (text: string): string => JSON.stringify(text.toWellFormed());

function* pieces(value: unknown): Generator<string> {
  if (typeof value === "string") yield quoted(value);
  else if (typeof value !== "object" || value === null) yield JSON.stringify(value);
  else if (value instanceof Bytes) yield `"${value.toJSON()}"`;
  else if (value instanceof Float) yield String(value.value).replace(/^-?\d+$/, "$&.0");
  else if (value instanceof Uint32Array || value instanceof Float64Array) yield `[${value.join()}]`;
  else yield* members(value);
}

function* members(container: object): Generator<string> {
  const isArray = Array.isArray(container);
  const spelling = spellingOf(container);
  let separator = "";
  yield isArray ? "[" : "{";
  for (const key of spelling && !isArray ? spelling.keys : Object.keys(container)) {
    const member: unknown = Reflect.get(container, key);
    if (member === undefined) continue;
    yield isArray ? separator : `${separator}${quoted(key)}:`;
    const number = typeof member === "number" && spelling?.numbers.get(key);
    yield* number ? [number] : pieces(member);
    separator = ",";
  }
  yield isArray ? "]" : "}";
}

/**
 * One line, in chunks, as it can be longer than a string may be. What `parseObjectExactly` gave keeps its numbers and
 * its order of keys as they were written.
 */
export function* jsonLine(value: object): Generator<string> {
  let chunk = "";
  for (const piece of pieces(value)) {
    chunk += piece;
    if (chunk.length < CHUNK_CHARS) continue;
    yield chunk;
    chunk = "";
  }
  yield `${chunk}\n`;
}
