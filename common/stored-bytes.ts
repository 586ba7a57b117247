// Bytes that stay in their store until someone reads them. A group's routes can take a gigabyte, and most readers need none.
import type { SessionResult } from "./api.js";
import { once } from "./async.js";
import { Bytes } from "./bytes.js";

/** A stretch of one value in a store. It is plain data, so it can cross threads. */
export interface Part {
  readonly blob: string;
  readonly start: number;
  readonly end: number;
  /** The blob holds uint8 and is read as uint16, whose bytes `start` and `end` count. */
  readonly isWidened?: boolean;
}

export type BlobReader = (name: string) => Uint8Array;

export interface Stored {
  readonly parts: readonly Part[];
  readonly read: BlobReader;
}

interface Holder {
  readonly data: Bytes;
}

const unread = new WeakMap<object, Stored>();

/** Bytes at hand, or in a store. */
export type Piece = Uint8Array | Part;

export const sizeOf = (pieces: readonly Piece[]): number =>
  pieces.reduce((sum, piece) => sum + (piece instanceof Uint8Array ? piece.length : piece.end - piece.start), 0);

export function readPart({ blob, start, end, isWidened }: Part, read: BlobReader): Uint8Array {
  const bytes = isWidened ? new Uint8Array(new Uint16Array(read(blob)).buffer) : read(blob);
  if (bytes.length < end) throw new Error(`the store has ${bytes.length} bytes of ${blob}, and ${end} were due`);
  return bytes.subarray(start, end);
}

export function readAll({ parts, read }: Stored, room = new ArrayBuffer(sizeOf(parts))): Bytes {
  const whole = new Bytes(room, 0, sizeOf(parts));
  let at = 0;
  for (const part of parts) {
    whole.set(readPart(part, read), at);
    at += part.end - part.start;
  }
  return whole;
}

/** Gives `fields` a `data` that is read at its first use, which must come before the store is closed. */
export function withStoredData<Fields extends object>(fields: Fields, stored: Stored): Fields & Holder {
  unread.set(fields, stored);
  const get = once(() => readAll(stored));
  return Object.defineProperty(fields, "data", { get, enumerable: true, configurable: true }) as Fields & Holder;
}

/** Where its `data` lies, if it came from a store. */
export const storedOf = (holder: object): Stored | undefined => unread.get(holder);

/** Reads nothing. */
export const dataSize = (holder: Holder): number => sizeOf(storedOf(holder)?.parts ?? [holder.data]);

/** All that has `data` in a session's result, in a fixed order. */
export const holdersIn = ({ trajectories, images = {} }: Pick<SessionResult, "trajectories" | "images">): Holder[] => [
  ...trajectories.flatMap((row) => row.routed_experts ?? []),
  ...Object.values(images),
];

/** Reads it now, for one who may keep it after the store is closed. */
export function loadData(holder: Holder): void {
  Object.defineProperty(holder, "data", { value: holder.data, writable: true });
}

export const widened = (part: Part): Part => ({ ...part, start: 2 * part.start, end: 2 * part.end, isWidened: true });

export function sliceParts(parts: readonly Part[], from: number, to = Number.POSITIVE_INFINITY): Part[] {
  let at = 0;
  return parts.flatMap((part) => {
    const shift = part.start - at;
    at += part.end - part.start;
    const [start, end] = [Math.max(part.start, from + shift), Math.min(part.end, to + shift)];
    return start < end ? [{ ...part, start, end }] : [];
  });
}

/** Joins neighbours of one blob, so that it is read once. */
export function joinParts(parts: readonly Part[]): Part[] {
  const joined: Part[] = [];
  for (const part of parts) {
    const last = joined.at(-1);
    if (last?.blob === part.blob && last.end === part.start) joined[joined.length - 1] = { ...last, end: part.end };
    else joined.push(part);
  }
  return joined;
}
