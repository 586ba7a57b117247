// Parquet's types, each tied to the TypeScript type that it can hold.
import type { ParquetWriter } from "hyparquet-writer";

type SchemaElement = ParquetWriter["schema"][number];

export interface ColumnType<T> {
  /** Its part of the schema, depth first. */
  readonly schema: (name: string) => SchemaElement[];
  /** The value as the writer takes it. */
  readonly encode: (value: T) => unknown;
}

/** A type for each named field. The index signature of a loose object is not one. */
export type Fields<T> = {
  readonly [Key in keyof T as string extends Key ? never : Key]-?: ColumnType<NonNullable<T[Key]>>;
};

/** Every value may be null, as in the files that Arrow writes. */
const element = (name: string, rest: Omit<SchemaElement, "name">): SchemaElement => ({
  name,
  repetition_type: "OPTIONAL",
  ...rest,
});

function leaf<T>(type: Omit<SchemaElement, "name">, encode = (value: T): unknown => value): ColumnType<T> {
  return { schema: (name) => [element(name, type)], encode };
}

const UTF8 = { type: "BYTE_ARRAY", converted_type: "UTF8" } as const;

export const string = leaf<string>(UTF8);
/** For values of more than one type: the number 3 and the string "3" stay apart. */
export const jsonText = leaf<unknown>(UTF8, (value) => JSON.stringify(value));
export const binary = leaf<Uint8Array>({ type: "BYTE_ARRAY" });
export const int8 = leaf<number>({ type: "INT32", converted_type: "INT_8" });
export const int32 = leaf<number>({ type: "INT32" });
export const int64 = leaf<number>({ type: "INT64" }, BigInt);
export const float64 = leaf<number>({ type: "DOUBLE" });

export function list<T>(item: ColumnType<T>): ColumnType<readonly T[]> {
  return {
    schema: (name) => [
      element(name, { converted_type: "LIST", num_children: 1 }),
      { name: "list", repetition_type: "REPEATED", num_children: 1 },
      ...item.schema("element"),
    ],
    encode: (values) => values.map(item.encode),
  };
}

export interface StructType<T> extends ColumnType<T> {
  readonly encode: (value: T) => Record<string, unknown>;
}

export function struct<T extends object>(fields: Fields<T>): StructType<T> {
  const entries = Object.entries(fields) as [string, ColumnType<unknown>][];
  return {
    schema: (name) => [
      element(name, { num_children: entries.length }),
      ...entries.flatMap(([key, type]) => type.schema(key)),
    ],
    encode: (value) =>
      Object.fromEntries(
        entries.map(([key, type]) => {
          const member: unknown = Reflect.get(value, key);
          return [key, member == null ? null : type.encode(member)];
        }),
      ),
  };
}
