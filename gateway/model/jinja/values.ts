// Python's values. An `int` is a bigint and a `float` a number, so that `1` and `1.0` stay apart.
import { spellingOf } from "../../../common/spellings.js";

export type Value = null | boolean | bigint | number | string | List | Dict | Callable | Special;
type Special = Undefined | Markup | OnePass | Namespace | Loop;
/** A `list`, unless it says otherwise. */
export type List = Value[] & { readonly kind?: "tuple" | "dict_keys" | "dict_values" | "dict_items" };
export type Dict = Map<Value, Value>;
export type Keywords = ReadonlyMap<string, Value>;
export type Callable = (args: readonly Value[], keywords: Keywords) => Value;

/** Prints as nothing, is false and empty, and fails any other use. */
export class Undefined {
  constructor(readonly subject: string) {}
}

/** A string marked `safe`. Adding other text to it escapes that as HTML, even with escaping off. */
export class Markup {
  constructor(readonly text: string) {}
}

/** What `map`, `select` and the like give. It is true even when empty, has no length, and is read once. */
export class OnePass {
  constructor(readonly unread: Value[]) {}
}

export class Namespace {
  constructor(readonly attributes: Dict) {}
}

export class Loop {
  constructor(
    readonly items: readonly Value[],
    readonly index: number,
  ) {}
}

export const NO_KEYWORDS: Keywords = new Map();

export const ofKind = (kind: List["kind"], items: Value[]): List => (kind ? Object.assign(items, { kind }) : items);
export const tuple = (...items: Value[]): List => ofKind("tuple", items);
export const isView = (list: List): boolean => list.kind !== undefined && list.kind !== "tuple";
export const pairsOf = (dict: Dict): List[] => [...dict].map((pair) => ofKind("tuple", pair));
export const unmarked = (value: Value): Value => (value instanceof Markup ? value.text : value);

const TYPE_NAMES: Readonly<Record<string, string>> = { boolean: "bool", bigint: "int", number: "float", string: "str" };

export function typeName(value: Value): string {
  if (value === null) return "None";
  if (Array.isArray(value)) return value.kind ?? "list";
  if (value instanceof Map) return "dict";
  return typeof value === "object" ? value.constructor.name : (TYPE_NAMES[typeof value] ?? "function");
}

/** `action` is a verb, such as "add". */
export function cannot(action: string, ...values: Value[]): never {
  const missing = values.find((value) => value instanceof Undefined);
  throw new Error(
    missing ? `${missing.subject} is undefined` : `cannot ${action} ${values.map(typeName).join(" and ")}`,
  );
}

export function asText(value: Value): string {
  const text = unmarked(value);
  return typeof text === "string" ? text : cannot("take text from", value);
}

export const asIndex = (value: Value): number =>
  typeof value === "bigint" || typeof value === "boolean" ? Number(value) : cannot("count with", value);

export const numberOf = (value: Value): bigint | number | undefined =>
  typeof value === "boolean"
    ? BigInt(value)
    : typeof value === "bigint" || typeof value === "number"
      ? value
      : undefined;

/** Python counts code points. */
export const charactersOf = (text: string): string | string[] => (/[\ud800-\udbff]/.test(text) ? [...text] : text);

export function isTrue(value: Value): boolean {
  if (typeof value !== "object" || value === null) return Boolean(value) || Number.isNaN(value);
  if (Array.isArray(value)) return value.length > 0;
  if (value instanceof Map) return value.size > 0;
  return value instanceof Markup ? value.text !== "" : !(value instanceof Undefined);
}

export function itemsOf(value: Value): readonly Value[] {
  if (Array.isArray(value)) return value;
  if (value instanceof Map) return [...value.keys()];
  if (value instanceof OnePass) return value.unread.splice(0);
  if (value instanceof Undefined) return [];
  const text = unmarked(value);
  return typeof text === "string" ? [...text] : cannot("loop over", value);
}

export function lengthOf(value: Value): number {
  const plain = unmarked(value);
  if (typeof plain === "string") return charactersOf(plain).length;
  if (Array.isArray(plain)) return plain.length;
  if (plain instanceof Map) return plain.size;
  return plain instanceof Undefined ? 0 : cannot("measure", plain);
}

/** Fails on what Python cannot hash. */
export function asKey(value: Value): Value {
  const isChangeable = value instanceof Map || (Array.isArray(value) && value.kind !== "tuple");
  return isChangeable ? cannot("make a key of", value) : unmarked(value);
}

export function dictOf(pairs: Iterable<readonly Value[]>): Dict {
  const dict: Dict = new Map();
  for (const pair of pairs) {
    if (pair.length !== 2) throw new Error("a dict is made of pairs");
    const [key = null, member = null] = pair;
    const plain = unmarked(key);
    dict.set(typeof plain === "object" && plain !== null ? cannot("make a key of", key) : plain, member);
  }
  return dict;
}

/** A function that takes these parameters by position or by keyword. */
export function taking(names: readonly string[], body: (...values: Value[]) => Value): Callable {
  return (args, keywords) => {
    if (args.length > names.length) throw new Error(`more arguments than (${names.join(", ")}) are not supported`);
    if (keywords.size === 0) return body(...args);
    const values = [...args];
    for (const [name, value] of keywords) {
      if (!names.includes(name)) throw new Error(`the argument ${name} is not supported`);
      values[names.indexOf(name)] = value;
    }
    return body(...values);
  };
}

/** JSON as Python would load it. `shield` is applied to each string and key. */
export function fromJson(plain: unknown, shield: (text: string) => string, spelled?: string): Value {
  if (typeof plain === "string") return shield(plain);
  if (typeof plain === "boolean") return plain;
  if (typeof plain === "number") {
    const digits = spelled ?? String(plain);
    return /^-?\d+$/.test(digits) ? BigInt(digits) : plain;
  }
  if (plain instanceof Shielded) return plain.text;
  if (typeof plain !== "object" || plain === null) return null;
  if (!Array.isArray(plain)) return fromJsonObject(plain, shield);
  const spelling = spellingOf(plain);
  return plain.map((item, at) => fromJson(item, shield, spelling?.numbers.get(String(at))));
}

export function fromJsonObject(plain: object, shield: (text: string) => string): Map<string, Value> {
  const spelling = spellingOf(plain);
  const dict = new Map<string, Value>();
  for (const key of spelling ? new Set([...spelling.keys, ...Object.keys(plain)]) : Object.keys(plain)) {
    const member: unknown = Object.hasOwn(plain, key) ? Reflect.get(plain, key) : undefined;
    if (member !== undefined) dict.set(shield(key), fromJson(member, shield, spelling?.numbers.get(key)));
  }
  return dict;
}

/** Text in which what came from outside is shielded already, so that any control token left in it is ours. */
export class Shielded {
  constructor(readonly text: string) {}
}
