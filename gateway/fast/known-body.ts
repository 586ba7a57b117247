// A fast path for request bodies. An agent sends its tools and its whole history in every call, and only what is new is parsed.
import type { Rope } from "../../common/http/model-request.js";
import { countValues, excessOf, jsonMarks, tryParseBounded, tryParseJson } from "../../common/json.js";

interface Item {
  readonly value: unknown;
  /** Of the mark that follows it, from the start of its list's first item. */
  readonly end: number;
  /** Of the JSON values in the list, up to this item's end. */
  readonly count: number;
}

interface Member {
  readonly value: unknown;
  /** Just past its colon, and at the mark that follows it. */
  readonly start: number;
  readonly end: number;
  readonly count: number;
  /** For the history: its items, and where the first starts, from `start`. */
  readonly list?: { readonly items: readonly Item[]; readonly offset: number };
}

/** A parsed body. The bodies that repeat its parts share their values, so nothing may change one. */
export interface KnownBody {
  readonly bytes: Rope;
  readonly members: ReadonlyMap<string, Member>;
}

export interface Reading extends KnownBody {
  /** What `JSON.parse` would give. */
  readonly value: Record<string, unknown>;
  readonly parsedBytes: number;
  /** The items of the earlier body's history that it does not repeat. */
  readonly droppedItems: number;
}

const HISTORY_KEYS = ["messages", "input", "contents"];
const [COMMA, COLON, LIST_START, LIST_END, OBJECT_START, OBJECT_END] = Buffer.from(",:[]{}");
const WHITESPACE: readonly unknown[] = [...Buffer.from(" \t\r\n")];
/** To look through more would hold up other sessions. */
const MOST_MARKS = 2 ** 18;
const [KEY_BYTES, LIST_BYTES] = [256, 8192];

class Reader {
  private readonly members = new Map<string, Member>();
  private marks = 0;
  private parsedBytes = 0;
  private droppedItems = 0;

  constructor(
    private readonly bytes: Rope,
    private readonly earlier: KnownBody | undefined,
  ) {}

  read(): Reading | undefined {
    const { bytes, members } = this;
    const value: Record<string, unknown> = {};
    let [at, count] = [this.skipSpace(0), 0];
    if (bytes.byteAt(at) !== OBJECT_START) return undefined;
    do {
      const [colon] = this.marksFrom(at + 1, KEY_BYTES);
      if (colon === undefined || bytes.byteAt(colon) !== COLON) return undefined;
      const key = tryParseJson(bytes.bytes(at + 1, colon).toString());
      if (typeof key !== "string" || key === "__proto__" || members.has(key)) return undefined;
      const member = this.repeated(key, colon + 1) ?? this.parsed(key, colon + 1);
      if (!member) return undefined;
      members.set(key, member);
      value[key] = member.value;
      count += member.count;
      at = member.end;
    } while (bytes.byteAt(at) === COMMA);
    if (bytes.byteAt(at) !== OBJECT_END || this.skipSpace(at + 1) < bytes.length || excessOf(null, count))
      return undefined;
    return { bytes, members, value, parsedBytes: this.parsedBytes, droppedItems: this.droppedItems };
  }

  private repeated(key: string, start: number): Member | undefined {
    const known = this.earlier?.members.get(key);
    if (!known) return undefined;
    const length = known.end - known.start;
    const next = this.bytes.byteAt(start + length);
    const isSame = (next === COMMA || next === OBJECT_END) && this.sameRun(start, known.start, length) === length;
    return isSame ? { ...known, start, end: start + length } : undefined;
  }

  private parsed(key: string, start: number): Member | undefined {
    const first = this.skipSpace(start);
    if (HISTORY_KEYS.includes(key) && this.bytes.byteAt(first) === LIST_START)
      return this.history(key, start, first + 1);
    const [end] = this.marksFrom(start, KEY_BYTES);
    const value = end === undefined ? undefined : this.parse(start, end, "", "");
    return end === undefined || value === undefined ? undefined : { value, start, end, count: countValues(value) };
  }

  private history(key: string, start: number, first: number): Member | undefined {
    const { bytes } = this;
    const items = this.repeatedItems(key, first);
    const { end = -1, count: before = 0 } = items.at(-1) ?? {};
    let [closing, count] = [first + end, before];
    if (items.length === 0 || bytes.byteAt(closing) === COMMA) {
      const ends = this.marksFrom(closing + 1, LIST_BYTES, true);
      const added =
        ends.length > 0 && (this.parse(closing + 1, ends.at(-1) as number, "[", "]") as unknown[] | undefined);
      if (!added || added.length !== ends.length) return undefined;
      for (const [at, value] of added.entries()) {
        closing = ends[at] as number;
        count += countValues(value);
        items.push({ value, end: closing - first, count });
      }
    }
    if (bytes.byteAt(closing) !== LIST_END) return undefined;
    const value = items.map((item) => item.value);
    return { value, start, end: this.skipSpace(closing + 1), count: count + 1, list: { items, offset: first - start } };
  }

  private repeatedItems(key: string, first: number): Item[] {
    const known = this.earlier?.members.get(key);
    if (!known?.list) return [];
    const { items, offset } = known.list;
    const run = this.sameRun(first, known.start + offset, items.at(-1)?.end ?? 0);
    let count = items.findLastIndex(({ end }) => end <= run) + 1;
    // The last can be the start of a longer number.
    const next = count > 0 ? this.bytes.byteAt(first + (items[count - 1] as Item).end) : COMMA;
    if (next !== COMMA && next !== LIST_END) count--;
    this.droppedItems += items.length - count;
    return items.slice(0, count);
  }

  private sameRun(at: number, earlierAt: number, most: number): number {
    return this.bytes.sameRun(at, (this.earlier as KnownBody).bytes, earlierAt, most);
  }

  private parse(start: number, end: number, opening: string, closing: string): unknown {
    this.parsedBytes += end - start;
    const value = tryParseBounded(opening + this.bytes.bytes(start, end).toString() + closing);
    // It stands one level down.
    return excessOf([value]) ? undefined : value;
  }

  /**
   * The offset of the mark that ends the value at `start`, or in a list those of all its items from there. None if
   * there is no such mark. The bytes need not be valid JSON. In Latin-1, offsets are those of the bytes.
   */
  private marksFrom(start: number, usualBytes: number, isList = false): number[] {
    for (let size = usualBytes; ; size *= 8) {
      const text = this.bytes.bytes(start, start + size).toString("latin1");
      const found: number[] = [];
      let depth = 0;
      for (const at of jsonMarks(text)) {
        if (++this.marks > MOST_MARKS) return [];
        const mark = text[at];
        if (mark === "{" || mark === "[") depth++;
        else if (depth > 0) depth -= Number(mark === "}" || mark === "]");
        else if (found.push(start + at) && !(isList && mark === ",")) return found;
      }
      if (text.length < size) return [];
    }
  }

  private skipSpace(start: number): number {
    let at = start;
    while (at - start < KEY_BYTES && WHITESPACE.includes(this.bytes.byteAt(at))) at++;
    return at;
  }
}

/** Gives nothing where the body is no object within the limits, and when unsure. */
export const readBody = (bytes: Rope, earlier?: KnownBody): Reading | undefined => new Reader(bytes, earlier).read();
