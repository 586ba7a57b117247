// Jinja's filters, with the `tojson` of `transformers`. Each takes its operand as its first argument.
import { getItem, getSlice, markedLike } from "./members.js";
import { add, compare } from "./operators.js";
import { dumps, escapeHtml, repr, str } from "./printing.js";
import { capitalize, interpolate, linesOf, replace, strip, WHITESPACE } from "./strings.js";
import { testNamed } from "./tests.js";
import {
  asIndex,
  asKey,
  asText,
  type Callable,
  cannot,
  isTrue,
  itemsOf,
  lengthOf,
  Markup,
  numberOf,
  OnePass,
  pairsOf,
  taking,
  Undefined,
  unmarked,
  type Value,
} from "./values.js";

const TITLE_WORD = new RegExp(`[^-${WHITESPACE}({[<]+`, "g");
const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

const filter = (names: readonly string[], body: (value: Value, ...values: Value[]) => Value): Callable =>
  taking(["value", ...names], body);
const ofText = (change: (text: string) => string): Callable =>
  filter([], (value) => markedLike(value, change(str(value))));

/** `path` is a name, an index, several joined by dots, or none for the item itself. */
function follow(item: Value, path: Value): Value {
  if (typeof path !== "string") return path === null ? item : getItem(item, path);
  return path.split(".").reduce<Value>((owner, part) => getItem(owner, /^\d+$/.test(part) ? BigInt(part) : part), item);
}

function sortKey(item: Value, path: Value, isCaseSensitive: Value): Value {
  const key = unmarked(follow(item, path));
  return typeof key === "string" && !isTrue(isCaseSensitive) ? key.toLowerCase() : key;
}

const sorted = (items: readonly Value[], keyOf: (item: Value) => Value, isReversed: Value): Value[] =>
  items
    .map((item) => ({ item, key: [keyOf(item)] }))
    .sort((a, b) => (isTrue(isReversed) ? compare(b.key, a.key) : compare(a.key, b.key)))
    .map(({ item }) => item);

function endOf(items: readonly Value[], at: 0 | -1): Value {
  const item = items.at(at);
  return item === undefined ? new Undefined("an item of an empty list") : item;
}

const extreme = (sign: 1 | -1): Callable =>
  filter(["case_sensitive", "attribute"], (value, cased = false, path = null) => {
    const items = itemsOf(value);
    const better = (best: Value, item: Value): Value =>
      sign * compare(sortKey(item, path, cased), sortKey(best, path, cased)) > 0 ? item : best;
    return items.slice(1).reduce<Value>(better, endOf(items, 0));
  });

/** `map`, `select` and their like take any false value for an empty list. */
const itemsOrNone = (value: Value): readonly Value[] => (isTrue(value) ? itemsOf(value) : []);

const picking =
  (keep: boolean, byAttribute: boolean): Callable =>
  ([value = null, ...args]) => {
    const [path = null, name, other = null] = byAttribute ? args : [null, ...args];
    const test = name === undefined ? isTrue : testNamed(asText(name));
    return new OnePass(itemsOrNone(value).filter((item) => test(follow(item, path), other) === keep));
  };

const map: Callable = ([value = null, name, ...args], keywords) => {
  const [path = null, fallback = null] = [keywords.get("attribute"), keywords.get("default")];
  const mapped = (item: Value): Value => {
    if (name !== undefined) return filterNamed(asText(name))([item, ...args], keywords);
    const found = follow(item, path);
    return found instanceof Undefined && fallback !== null ? fallback : found;
  };
  return new OnePass(itemsOrNone(value).map(mapped));
};

function parsedNumber(value: Value): bigint | number | undefined {
  if (value instanceof Undefined) return cannot("read a number from", value);
  if (typeof unmarked(value) !== "string") return numberOf(value);
  const text = strip(str(value), null).replace(/(?<=\d)_(?=\d)/g, "");
  return /^[+-]?\d+$/.test(text) ? BigInt(text) : DECIMAL.test(text) ? Number(text) : undefined;
}

const indentation = (width: Value): string => (typeof width === "string" ? width : " ".repeat(asIndex(width)));

const length = filter([], (value) => BigInt(lengthOf(value)));
const escaped = filter([], (value) => new Markup(escapeHtml(value)));
const orDefault = filter(["default_value", "boolean"], (value, fallback = "", ifFalse = false) =>
  value instanceof Undefined || (isTrue(ifFalse) && !isTrue(value)) ? fallback : value,
);

const FILTERS: ReadonlyMap<string, Callable> = new Map(
  Object.entries<Callable>({
    ...{ length, count: length, escape: escaped, e: escaped, default: orDefault, d: orDefault, map },
    tojson: filter(
      ["ensure_ascii", "indent", "separators", "sort_keys"],
      (value, ensureAscii = false, indent = null, separators = null, sortKeys = false) =>
        dumps(value, {
          indent: indent === null ? undefined : indentation(indent),
          separators: separators === null ? undefined : itemsOf(separators).map(asText),
          ensureAscii: isTrue(ensureAscii),
          sortKeys: isTrue(sortKeys),
        }),
    ),

    string: ofText((text) => text),
    upper: ofText((text) => text.toUpperCase()),
    lower: ofText((text) => text.toLowerCase()),
    capitalize: ofText(capitalize),
    title: filter([], (value) => str(value).replace(TITLE_WORD, capitalize)),
    safe: filter([], (value) => new Markup(str(value))),
    trim: filter(["chars"], (value, chars = null) => markedLike(value, strip(str(value), chars))),
    format: ([value = null, ...args]) => interpolate(str(value), args),
    wordcount: filter([], (value) => BigInt(str(value).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0)),
    replace: filter(["old", "new", "count"], (value, old, replacement, count = null) =>
      replace(str(value), str(old), str(replacement), count === null ? -1 : asIndex(count)),
    ),
    indent: filter(["width", "first", "blank"], (value, width = 4n, first = false, blank = false) => {
      const lines = linesOf(`${asText(value)}\n`).map((line, at) =>
        (at === 0 ? isTrue(first) : line !== "" || isTrue(blank)) ? indentation(width) + line : line,
      );
      return markedLike(value, lines.join("\n"));
    }),

    abs: filter([], (value) => {
      const number = numberOf(value) ?? cannot("take the size of", value);
      return number < 0 ? -number : number;
    }),
    int: filter(["default"], (value, fallback = 0n) => {
      const number = parsedNumber(value);
      return typeof number === "number" ? BigInt(Math.trunc(number)) : (number ?? fallback);
    }),
    float: filter(["default"], (value, fallback = 0) => {
      const number = parsedNumber(value);
      return number === undefined ? fallback : Number(number);
    }),

    list: filter([], (value) => [...itemsOf(value)]),
    first: filter([], (value) => endOf(value instanceof OnePass ? value.unread.splice(0, 1) : itemsOf(value), 0)),
    last: filter([], (value) =>
      value instanceof OnePass ? cannot("take the last of", value) : endOf(itemsOf(value), -1),
    ),
    min: extreme(-1),
    max: extreme(1),
    select: picking(true, false),
    reject: picking(false, false),
    selectattr: picking(true, true),
    rejectattr: picking(false, true),
    reverse: filter([], (value) => {
      if (typeof unmarked(value) === "string") return getSlice(value, null, null, -1n);
      const items = itemsOf(value).toReversed();
      return value instanceof OnePass ? items : new OnePass(items);
    }),
    join: filter(["d", "attribute"], (value, separator = "", path = null) =>
      itemsOf(value)
        .map((item) => str(follow(item, path)))
        .join(str(separator)),
    ),
    sum: filter(["attribute", "start"], (value, path = null, start = 0n) =>
      itemsOf(value).reduce<Value>((total, item) => add(total, follow(item, path)), start),
    ),
    sort: filter(["reverse", "case_sensitive", "attribute"], (value, reverse = false, cased = false, path = null) => {
      const paths = typeof path === "string" ? path.split(",") : [path];
      return sorted(itemsOf(value), (item) => paths.map((each) => sortKey(item, each, cased)), reverse);
    }),
    unique: filter(["case_sensitive", "attribute"], (value, cased = false, path = null) => {
      const seen = new Set<string>();
      return new OnePass(
        itemsOf(value).filter((item) => seen.size < seen.add(repr(asKey(sortKey(item, path, cased)))).size),
      );
    }),

    items: filter([], (value) => {
      if (value instanceof Undefined) return new OnePass([]);
      return value instanceof Map ? new OnePass(pairsOf(value)) : cannot("take the items of", value);
    }),
    dictsort: filter(["case_sensitive", "by", "reverse"], (value, cased = false, by = "key", reverse = false) => {
      if (!(value instanceof Map)) return cannot("take the items of", value);
      return sorted(pairsOf(value), (pair) => sortKey(pair, by === "key" ? 0n : 1n, cased), reverse);
    }),
  }),
);

/** Tests come here too, as `is odd` or `is not odd`. An unknown filter fails when it is used, as an unknown test does. */
export function filterNamed(name: string): Callable {
  const [, negation, testName] = /^is (not )?(.+)/.exec(name) ?? [];
  if (testName) {
    const test = testNamed(testName);
    return ([value = null, other = null]) => test(value, other) === !negation;
  }
  return (
    FILTERS.get(name) ??
    (() => {
      throw new Error(`the Jinja filter ${name} is not supported`);
    })
  );
}
