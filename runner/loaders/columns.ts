import { isRecord } from "../../common/json.js";
import { unpack } from "../task/stored.js";

export type Columns = Readonly<Record<string, unknown>>;

function member(parent: unknown, name: string): unknown {
  if (Array.isArray(parent)) return /^\d+$/.test(name) ? parent[Number(name)] : undefined;
  if (!isRecord(parent)) return undefined;
  if (Object.hasOwn(parent, name)) return parent[name];
  const alike = Object.entries(parent).filter(([key]) => key.toLowerCase() === name.toLowerCase());
  return alike.length === 1 ? alike[0]?.[1] : undefined;
}

/** The value at a dotted path, through lists and objects stored as text too. Undefined if it is missing or null. */
export function valueAt(parent: unknown, path: string): unknown {
  const whole = member(parent, path);
  const dot = path.indexOf(".");
  if (whole !== undefined || dot < 0) return whole ?? undefined;
  return valueAt(unpack(member(parent, path.slice(0, dot))).value, path.slice(dot + 1));
}

/** A table gives each row the columns of all rows, with null where it had none. */
export const withoutNulls = (row: Columns): Columns =>
  Object.fromEntries(Object.entries(row).filter(([, value]) => value != null));

export function columnList(row: Columns): string {
  const names = Object.keys(row).map((name) => JSON.stringify(name.slice(0, 40)));
  return names.length > 12 ? `${names.slice(0, 12).join(", ")} and more` : names.join(", ");
}
