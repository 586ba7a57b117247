// The two forms of a reply with rows. They hold the same values. Each is written in pieces, since a string holds only
// 512 MiB, and since to join large ones would copy them.
import type { ServerResponse } from "node:http";
import { Decoder, Encoder, ExtensionCodec } from "@msgpack/msgpack";
import type { Context } from "hono";
import { accepts } from "hono/accepts";
import { Bytes } from "../bytes.js";
import { type Piece, sizeOf, storedOf } from "../stored-bytes.js";

export const JSON_TYPE = "application/json";
export const MSGPACK_TYPE = "application/vnd.msgpack";
export type MediaType = typeof JSON_TYPE | typeof MSGPACK_TYPE;

export type Pieces = readonly Piece[];

export interface Encoding {
  /** Of an object with at least one field. Throws a `RangeError` if the form cannot hold it. */
  encode(value: object): Pieces;
  /** One object with the fields of both. */
  merge(first: Pieces, second: Pieces): Pieces;
  /** An object whose one field lists the items. */
  list(key: string, items: readonly Pieces[]): Pieces;
}

/** An object's opening and closing are always at hand. */
const bytesAt = (pieces: Pieces, at: 0 | -1): Uint8Array => pieces.at(at) as Uint8Array;

const json: Encoding = {
  encode: (value) => [Buffer.from(JSON.stringify(value))],
  merge: (first, second) => [
    ...first.with(-1, bytesAt(first, -1).subarray(0, -1)),
    Buffer.from(","),
    ...second.with(0, bytesAt(second, 0).subarray(1)),
  ],
  list: (key, items) => [
    Buffer.from(`{"${key}":[`),
    ...items.flatMap((item, at) => (at === 0 ? item : [Buffer.from(","), ...item])),
    Buffer.from("]}"),
  ],
};

/** Bytes are an extension type and not `bin`, because a reader's hook for those can be given a view, with no copy. */
const BYTES_EXTENSION = 1;
const [EXT_32, UINT_64, INT_64, ARRAY_32, MAP_32] = [0xc9, 0xcf, 0xd3, 0xdd, 0xdf];
const HEADER_BYTES = 5;

function header(kind: number, count: number): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES);
  bytes[0] = kind;
  bytes.writeUInt32BE(count, 1);
  return bytes;
}

const isSafe = (value: unknown): boolean => typeof value === "number" && Math.abs(value) <= Number.MAX_SAFE_INTEGER;

/** The integer that JSON spells, where the library would write a float. Python tells the two apart. */
function largeInteger(value: number): Buffer {
  const bytes = Buffer.alloc(9, value < 0 ? INT_64 : UINT_64);
  bytes.writeBigUInt64BE(BigInt.asUintN(64, BigInt(String(value))), 1);
  return bytes;
}

const fieldCount = (map: Pieces): number => {
  const { buffer, byteOffset } = bytesAt(map, 0);
  return new DataView(buffer, byteOffset).getUint32(1);
};
const fieldsOf = (map: Pieces): Pieces => map.with(0, bytesAt(map, 0).subarray(HEADER_BYTES));

/** The library writes the scalars. It cannot leave bytes where they are, or keep to the values that JSON gives. */
function toMessagePack(root: object): Piece[] {
  const scalars = new Encoder();
  const pieces: Piece[] = [];
  const small: Uint8Array[] = [];
  const addBytes = (bytes: Pieces): void => {
    small.push(header(EXT_32, sizeOf(bytes)), Buffer.of(BYTES_EXTENSION));
    pieces.push(Buffer.concat(small.splice(0)));
    for (const piece of bytes) pieces.push(piece);
  };
  const addObject = (value: Record<string, unknown>): void => {
    const stored = storedOf(value);
    const isStored = (key: string): boolean => stored !== undefined && key === "data";
    const keys = Object.keys(value).filter((key) => isStored(key) || value[key] !== undefined);
    small.push(header(MAP_32, keys.length));
    for (const key of keys) {
      add(key);
      if (stored && isStored(key)) addBytes(stored.parts);
      else add(value[key]);
    }
  };
  const add = (value: unknown): void => {
    if (value instanceof Uint8Array) addBytes([value]);
    // Half a surrogate pair has no UTF-8, and a reader would refuse the whole reply.
    else if (typeof value === "string") small.push(scalars.encode(value.toWellFormed()));
    else if (typeof value === "number" && !isSafe(value) && value > -(2 ** 63) && value < 2 ** 64)
      small.push(largeInteger(value));
    else if (typeof value === "number") small.push(scalars.encode(Number.isFinite(value) ? value : null));
    else if (typeof value !== "object" || value === null) small.push(scalars.encode(value));
    else if (!Array.isArray(value)) addObject(value as Record<string, unknown>);
    else if (value.every(isSafe)) small.push(scalars.encode(value));
    else {
      small.push(header(ARRAY_32, value.length));
      for (const item of value) add(item);
    }
  };
  add(root);
  return [...pieces, Buffer.concat(small)];
}

const messagePack: Encoding = {
  encode: toMessagePack,
  merge: (first, second) => [
    header(MAP_32, fieldCount(first) + fieldCount(second)),
    ...fieldsOf(first),
    ...fieldsOf(second),
  ],
  list: (key, items) => [
    Buffer.concat([header(MAP_32, 1), new Encoder().encode(key), header(ARRAY_32, items.length)]),
    ...items.flat(),
  ],
};

export const ENCODINGS: Record<MediaType, Encoding> = { [JSON_TYPE]: json, [MSGPACK_TYPE]: messagePack };

/** Its `Bytes` share the body's memory. */
export function readMessagePack(body: Uint8Array): unknown {
  const extensionCodec = new ExtensionCodec();
  extensionCodec.register({ type: BYTES_EXTENSION, encode: () => null, decode: (data) => Bytes.over(data) });
  return new Decoder({ extensionCodec }).decode(body);
}

/** JSON, unless `Accept` prefers MessagePack, by its registered name or an older one. */
export function acceptedType(c: Context): MediaType {
  const supports = [JSON_TYPE, MSGPACK_TYPE, "application/msgpack", "application/x-msgpack"];
  return accepts(c, { header: "Accept", supports, default: JSON_TYPE }) === JSON_TYPE ? JSON_TYPE : MSGPACK_TYPE;
}

export const beginReply = (out: ServerResponse, type: string, pieces: Pieces): ServerResponse =>
  out.writeHead(200, { "content-type": type, "content-length": sizeOf(pieces), vary: "accept" });
