// Attributes, items and slices, as the sandbox of Python's Jinja gives them.
import { equal } from "./operators.js";
import { repr } from "./printing.js";
import { STRING_METHODS } from "./strings.js";
import {
  asIndex,
  asKey,
  type Callable,
  cannot,
  charactersOf,
  type Dict,
  dictOf,
  isView,
  itemsOf,
  type Keywords,
  type List,
  Loop,
  Markup,
  Namespace,
  ofKind,
  pairsOf,
  taking,
  Undefined,
  unmarked,
  type Value,
} from "./values.js";

const table = <T>(attributes: Record<string, (owner: T) => Value>): ReadonlyMap<string, (owner: T) => Value> =>
  new Map(Object.entries(attributes));

/** The sandbox hides methods that change a value. They still shadow a key of their name. */
const hidden = (...names: string[]): Record<string, () => Value> =>
  Object.fromEntries(names.map((name) => [name, () => new Undefined(`${name}, which would change a value,`)]));

function valueOr(value: Value | undefined, fallback: Value): Value {
  return value === undefined ? fallback : value;
}

/** Python's `dict`. */
export function makeDict([from = []]: readonly Value[], keywords: Keywords): Dict {
  if (from instanceof Undefined) return cannot("make a dict of", from);
  return dictOf([...(from instanceof Map ? from : itemsOf(from).map(itemsOf)), ...keywords]);
}

const fromKeys: Callable = taking(["iterable", "value"], (keys, value = null) =>
  dictOf(itemsOf(keys).map((key) => [key, value])),
);

const DICT = table<Dict>({
  ...hidden("clear", "pop", "popitem", "setdefault", "update"),
  get: (dict) => taking(["key", "default"], (key, fallback = null) => valueOr(dict.get(asKey(key)), fallback)),
  items: (dict) => taking([], () => ofKind("dict_items", pairsOf(dict))),
  keys: (dict) => taking([], () => ofKind("dict_keys", [...dict.keys()])),
  values: (dict) => taking([], () => ofKind("dict_values", [...dict.values()])),
  copy: (dict) => taking([], () => dict),
  fromkeys: () => fromKeys,
});

const LIST = table<List>({
  ...hidden("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"),
  copy: (list) => taking([], () => list),
  count: (list) => taking(["value"], (value) => BigInt(list.filter((item) => equal(item, value)).length)),
  index: (list) =>
    taking(["value"], (value) => {
      const at = list.findIndex((item) => equal(item, value));
      if (at < 0) throw new Error(`${repr(value)} is not in the list`);
      return BigInt(at);
    }),
});

const LOOP = table<Loop>({
  index0: ({ index }) => BigInt(index),
  index: ({ index }) => BigInt(index + 1),
  revindex0: ({ items, index }) => BigInt(items.length - index - 1),
  revindex: ({ items, index }) => BigInt(items.length - index),
  first: ({ index }) => index === 0,
  last: ({ items, index }) => index === items.length - 1,
  length: ({ items }) => BigInt(items.length),
  previtem: ({ items, index }) => valueOr(items[index - 1], new Undefined("loop.previtem")),
  nextitem: ({ items, index }) => valueOr(items[index + 1], new Undefined("loop.nextitem")),
  depth0: () => 0n,
  depth: () => 1n,
  cycle:
    ({ index }) =>
    (args) =>
      args[index % args.length] ?? null,
});

/** What is made from a `safe` string is one too. */
export const markedLike = (original: Value, made: Value): Value =>
  original instanceof Markup && typeof made === "string" ? new Markup(made) : made;

function attribute(owner: Value, name: string): Value | undefined {
  if (owner instanceof Map) return DICT.get(name)?.(owner);
  if (typeof owner === "string") return STRING_METHODS.get(name)?.(owner);
  if (owner instanceof Namespace) return owner.attributes.get(name);
  if (owner instanceof Loop) return LOOP.get(name)?.(owner);
  if (Array.isArray(owner)) return LIST.get(name)?.(owner);
  if (owner instanceof Undefined) return cannot("look into", owner);
  if (owner === makeDict && name === "fromkeys") return fromKeys;
  const method = owner instanceof Markup ? STRING_METHODS.get(name)?.(owner.text) : undefined;
  return method && ((args, keywords) => markedLike(owner, method(args, keywords)));
}

function item(owner: Value, key: Value): Value | undefined {
  if (owner instanceof Map) return owner.get(key);
  if (owner instanceof Undefined) return cannot("look into", owner);
  if (typeof key !== "bigint" && typeof key !== "boolean") return undefined;
  const plain = unmarked(owner);
  if (typeof plain === "string") return charactersOf(plain).at(Number(key));
  return Array.isArray(plain) && !isView(plain) ? plain.at(Number(key)) : undefined;
}

/** `owner.name`: a method wins over a key. */
export function getAttribute(owner: Value, name: string): Value {
  const own = attribute(owner, name);
  const found = own === undefined ? item(owner, name) : own;
  return found === undefined ? new Undefined(name) : found;
}

/** `owner[key]`: a key wins over a method. */
export function getItem(owner: Value, given: Value): Value {
  const key = unmarked(given);
  const found = item(owner, key);
  if (found !== undefined) return found;
  return typeof key === "string" ? getAttribute(owner, key) : new Undefined("an item");
}

export function getSlice(owner: Value, start: Value, stop: Value, stride: Value): Value {
  const plain = unmarked(owner);
  const all = typeof plain === "string" ? charactersOf(plain) : Array.isArray(plain) ? plain : cannot("slice", plain);
  const step = stride === null ? 1 : asIndex(stride);
  if (step === 0) throw new Error("a slice's step cannot be 0");
  const [least, most] = step > 0 ? [0, all.length] : [-1, all.length - 1];
  const bound = (given: Value, fallback: number): number => {
    if (given === null) return fallback;
    const at = asIndex(given);
    return Math.min(Math.max(at < 0 ? at + all.length : at, least), most);
  };
  const [from, to] = [bound(start, step > 0 ? least : most), bound(stop, step > 0 ? most : least)];
  if (typeof all === "string" && step === 1) return markedLike(owner, all.slice(from, to));
  const picked = Array.from({ length: Math.ceil((to - from) / step) }, (_, at) => all[from + at * step] ?? null);
  return Array.isArray(plain) ? ofKind(plain.kind, picked) : markedLike(owner, picked.join(""));
}
