import { hash, randomBytes } from "node:crypto";
import { isRecord } from "./json.js";

/** 128 bits of SHA-256 over the value's JSON. */
export function digestOf(value: unknown): string {
  return hash("sha256", JSON.stringify(value)).slice(0, 32);
}

let unusedBytes = Buffer.alloc(0);

/** 128 unguessable bits. They are drawn in bulk, since each draw has a fixed cost. */
export function randomId(): string {
  if (unusedBytes.length === 0) unusedBytes = randomBytes(4096);
  const id = unusedBytes.toString("hex", 0, 16);
  unusedBytes = unusedBytes.subarray(16);
  return id;
}

export const sortedEntries = <T>(record: Readonly<Record<string, T>>): [string, T][] =>
  Object.entries(record).sort(([a], [b]) => (a < b ? -1 : 1));

/** A form whose digest does not depend on the order of any object's keys. */
export function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isRecord(value)) return value;
  return { members: sortedEntries(value).map(([key, each]) => [key, withSortedKeys(each)]) };
}
