// The filters that the library lacks, or that must print as Python does.
import { dumps, equal, str, strip } from "./python.js";
import { itemsOf, lift, list, text, type Value } from "./values.js";

/** Gives the argument with this keyword, or at this position. */
type Argument = (keyword: string, at: number) => Value | undefined;
/** Gives nothing for an operand that is left to the library. */
type Filter = (operand: Value, argument: Argument) => Value | undefined;

const marked = new WeakSet<Value>();
const ENTITIES: Readonly<Record<string, string>> = {
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  '"': "&#34;",
  "'": "&#39;",
};

function safe(content: string): Value {
  const value = text(content);
  marked.add(value);
  return value;
}

/** Adding text to a `safe` string escapes it as HTML, even with escaping off. */
export function addTexts(left: Value, right: Value): Value {
  if (!marked.has(left) && !marked.has(right)) return text(str(left) + str(right));
  const escaped = (value: Value): string =>
    marked.has(value) ? str(value) : str(value).replace(/[&<>"']/g, (char) => ENTITIES[char] ?? char);
  return safe(escaped(left) + escaped(right));
}

const whenUndefined =
  (result: Value): Filter =>
  (operand) =>
    operand.type === "UndefinedValue" ? result : undefined;

const picking =
  (keep: boolean): Filter =>
  (operand, argument) => {
    const [items, test, other] = [itemsOf(operand), argument("test", 0)?.value, argument("other", 1)];
    const wanted =
      other && (test === "in" ? itemsOf(other) : test === "equalto" || test === "eq" ? [other] : undefined);
    return items && wanted && list(items.filter((item) => wanted.some((each) => equal(item, each)) === keep));
  };

export const FILTERS = new Map<unknown, Filter>(
  Object.entries<Filter>({
    string: (operand) => (marked.has(operand) ? operand : text(str(operand))),
    safe: (operand) => safe(str(operand)),
    upper: (operand) => text(str(operand).toUpperCase()),
    lower: (operand) => text(str(operand).toLowerCase()),
    trim: (operand, argument) => text(strip(str(operand), "strip", argument("chars", 0)?.value?.toString())),
    length: whenUndefined(lift(0)),
    items: whenUndefined(list([])),
    list: whenUndefined(list([])),
    select: picking(true),
    reject: picking(false),
    unique(operand, argument) {
      const items =
        argument("case_sensitive", 0)?.value === true && !argument("attribute", 1) ? itemsOf(operand) : undefined;
      return items && list(items.filter((item, at) => items.findIndex((each) => equal(item, each)) === at));
    },
    join(operand, argument) {
      const items = argument("attribute", 1) ? undefined : itemsOf(operand);
      return items && text(items.map(str).join(str(argument("d", 0) ?? text(""))));
    },
    tojson(operand, argument) {
      const [indent, separators] = [argument("indent", 1)?.value, argument("separators", 2)];
      const options = {
        indent: typeof indent === "number" ? indent : undefined,
        separators: separators && itemsOf(separators)?.map(str),
        ensureAscii: argument("ensure_ascii", 0)?.value === true,
        sortKeys: argument("sort_keys", 3)?.value === true,
      };
      return text(dumps(operand, options));
    },
  }),
);
