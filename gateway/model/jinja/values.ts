// The Jinja library's runtime values, which it does not export, and JSON turned into them as Python would load it.
import { Environment } from "@huggingface/jinja";
import { spellingOf } from "../../../common/spellings.js";

export interface Value {
  readonly type: string;
  readonly value: unknown;
}

/** The library's own conversion. */
export const lift = (plain: unknown): Value => new Environment().set("value", plain);

const maker = <T>(sample: unknown): ((value: T) => Value) => {
  const Kind = lift(sample).constructor as new (value: T) => Value;
  return (value) => new Kind(value);
};
export const text = maker<string>("");
export const bool = maker<boolean>(true);
export const list = maker<Value[]>([]);
const dict = maker<Map<string, Value>>({});
const integer = maker<number>(1);
const float = maker<number>(0.5);

/** Digits that a double cannot hold. */
const bigIntegers = new WeakMap<Value, string>();

export const digitsOf = (value: Value): string => bigIntegers.get(value) ?? BigInt(Number(value.value)).toString();
export const itemsOf = (value: Value): Value[] | undefined => (Array.isArray(value.value) ? value.value : undefined);
export const membersOf = (value: Value): Map<string, Value> | undefined =>
  value.value instanceof Map ? value.value : undefined;

function fromNumber(number: number, spelled = String(number)): Value {
  if (/[.eE]/.test(spelled) || spelled.endsWith("Infinity")) return float(number);
  const value = integer(number);
  bigIntegers.set(value, BigInt(spelled).toString());
  return value;
}

/** `shield` is applied to each string and key. */
export function fromJson(plain: unknown, shield: (text: string) => string, spelled?: string): Value {
  if (typeof plain === "string") return text(shield(plain));
  if (typeof plain === "number") return fromNumber(plain, spelled);
  if (typeof plain !== "object" || plain === null) return lift(plain);
  const spelling = spellingOf(plain);
  const convert = (member: unknown, key: string | number): Value =>
    fromJson(member, shield, spelling?.numbers.get(String(key)));
  if (Array.isArray(plain)) return list(plain.map(convert));
  const entries = Object.entries(plain);
  if (!spelling) return dict(new Map(entries.map(([key, member]) => [shield(key), fromJson(member, shield)])));
  const members = new Map(entries);
  const keys = new Set([...(spelling.keys ?? []), ...members.keys()].filter((key) => members.has(key)));
  return dict(new Map([...keys].map((key) => [shield(key), convert(members.get(key), key)])));
}
