import { type Columns, columnList, valueAt } from "../columns.js";

/** What is wrong with one of a row's columns. */
export class ColumnError extends Error {
  constructor(column: string, problem: string) {
    super(`${column}: ${problem}`);
  }
}

export function required(row: Columns, column: string, flag: string): unknown {
  const value = valueAt(row, column);
  if (typeof value === "string" ? value.trim() : value !== undefined) return value;
  if (Object.hasOwn(row, column)) throw new ColumnError(column, "must not be empty");
  throw new ColumnError(column, `is missing or empty; the row has ${columnList(row)}, and ${flag} can name another`);
}
