// A fast path for request bodies. An agent sends its whole history in every call, and only the new part is parsed.
import { randomId } from "../../common/digest.js";
import { BASE64_START } from "../../common/images.js";
import { countValues, excessOf, isRecord, jsonMembers, tryParseJson } from "../../common/json.js";

/** The bytes that all sessions may still keep. Their parsed forms take about twice as much again. */
export interface CacheBudget {
  bytes: number;
}

interface Item {
  readonly value: unknown;
  /** In `bytes`. */
  readonly end: number;
  /** Of the JSON values in the list, up to this item's end. */
  readonly count: number;
}

/** Stands for the repeated items. No client knows it, so where it turns up in the parsed body is where they were. */
const STAND_IN = randomId();
const [BEFORE_REST, BEFORE_FIRST] = [Buffer.from(`"${STAND_IN}"`), Buffer.from(`"${STAND_IN}",`)];
const GROWTH = 1.5;
const utf8 = new TextDecoder();
/** To look through more, or to keep a larger item, would hold up other sessions. */
const MOST_BYTES = 2 ** 20;
/** An item that an image makes large is cheap to keep, and is repeated in every call. */
const HOLDS_IMAGE = new RegExp(`[",]${BASE64_START}`);
const LIST_KEY = /"(messages|input|contents)"\s*:\s*\[/y;

/** `start` is just past the list's opening bracket. The bytes need not be valid JSON. */
function findHistory(body: Buffer): { key: string; start: number } | undefined {
  // It usually starts early. In Latin-1, offsets are those of the bytes.
  for (let size = MOST_BYTES >> 9; size <= MOST_BYTES; size <<= 3) {
    const head = body.toString("latin1", 0, size);
    for (const { offset } of jsonMembers(head)) {
      LIST_KEY.lastIndex = offset;
      const [, key] = LIST_KEY.exec(head) ?? [];
      if (key) return { key, start: LIST_KEY.lastIndex };
    }
  }
  return undefined;
}

/** One session's last history. Its items are shared by the bodies that repeat them, so nothing may change one. */
export class RepeatedHistory {
  /** It holds all of the last body's history. */
  isWhole = false;
  private bytes = Buffer.alloc(0);
  private readonly items: Item[] = [];

  constructor(private readonly budget: CacheBudget) {}

  /** Gives what `JSON.parse` would, if that is within the limits. Otherwise, and when unsure, it gives undefined. */
  parse(body: Buffer): unknown {
    this.isWhole = false;
    const { key = "", start } = findHistory(body) ?? {};
    if (start === undefined) return undefined;
    const repeated = this.countRepeated(body, start);
    const { end = 0, count = 0 } = this.items[repeated - 1] ?? {};
    const parts = [body.subarray(0, start), repeated > 0 ? BEFORE_REST : BEFORE_FIRST, body.subarray(start + end)];
    const value = tryParseJson(utf8.decode(Buffer.concat(parts)));
    const list = isRecord(value) && value[key];
    if (!Array.isArray(list) || list[0] !== STAND_IN || excessOf(value, count - 1)) return undefined;

    this.items.length = repeated;
    const added = list.slice(1);
    const whole = { ...(value as object), [key]: this.items.map((item) => item.value).concat(added) };
    this.keep(body, start, added);
    this.isWhole = this.items.length === repeated + added.length;
    return whole;
  }

  release(): void {
    this.budget.bytes += this.bytes.length;
    this.bytes = Buffer.alloc(0);
    this.items.length = 0;
  }

  private countRepeated(body: Buffer, start: number): number {
    const isRepeated = (count: number): boolean => {
      const end = this.items[count - 1]?.end ?? 0;
      return start + end <= body.length && body.compare(this.bytes, 0, end, start, start + end) === 0;
    };
    let [least, most] = [0, this.items.length];
    // Usually all of them are.
    for (let guess = most; least < most; guess = Math.ceil((least + most) / 2)) {
      if (isRepeated(guess)) least = guess;
      else most = guess - 1;
    }
    return least;
  }

  private keep(body: Buffer, start: number, added: readonly unknown[]): void {
    let { end: kept = 0, count = 0 } = this.items.at(-1) ?? {};
    const before = kept - "[".length;
    let at = 0;
    for (const { text, offset } of jsonMembers(`[${body.toString("latin1", start + kept)}`)) {
      const [end, value] = [before + offset + text.length, added[at++]];
      if ((text.length > MOST_BYTES && !HOLDS_IMAGE.test(text.slice(0, MOST_BYTES))) || !this.reserve(end)) return;
      body.copy(this.bytes, kept, start + kept, start + end);
      kept = end;
      count += countValues(value);
      this.items.push({ value, end, count });
    }
  }

  private reserve(length: number): boolean {
    const { bytes, budget } = this;
    if (length <= bytes.length) return true;
    const more = Math.ceil(length * GROWTH) - bytes.length;
    if (more > budget.bytes) return false;
    budget.bytes -= more;
    this.bytes = Buffer.allocUnsafeSlow(bytes.length + more);
    bytes.copy(this.bytes);
    return true;
  }
}
