// JSON that is put together from pieces, since a string holds only 512 MiB.

export type Pieces = readonly Buffer[];

/** With its envelope, a reply still fits into one string of a JavaScript client's. */
export const MAX_GROUP_MIB = 500;

export const sizeOf = (pieces: Pieces): number => pieces.reduce((sum, { length }) => sum + length, 0);

/** Undefined if no string can hold it. */
export function jsonOf(value: object): Buffer | undefined {
  try {
    return Buffer.from(JSON.stringify(value));
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

const opening = (fields: object): string => `${JSON.stringify(fields).slice(0, -1)},`;

/** Adds fields to an object's JSON. Neither may be empty. */
export const withFields = (fields: object, json: Buffer): Pieces => [Buffer.from(opening(fields)), json.subarray(1)];

/** An object of these fields, which may not be empty, and one more that lists the items. */
export const withList = (fields: object, key: string, items: readonly Pieces[]): Pieces => [
  Buffer.from(`${opening(fields)}"${key}":[`),
  ...items.flatMap((item, at) => (at === 0 ? item : [Buffer.from(","), ...item])),
  Buffer.from("]}"),
];
