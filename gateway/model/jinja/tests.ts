// Jinja's tests: what follows `is`.
import { COMPARISONS, equal, remainder } from "./operators.js";
import { str } from "./printing.js";
import { isView, Markup, numberOf, OnePass, Undefined, unmarked, type Value } from "./values.js";

type Test = (value: Value, other: Value) => boolean;

const isText = (value: Value): boolean => typeof unmarked(value) === "string";
const isSized = (value: Value): boolean =>
  isText(value) || Array.isArray(value) || value instanceof Map || value instanceof Undefined;

const ALIASES: Readonly<Record<string, string>> = {
  eq: "==",
  equalto: "==",
  ne: "!=",
  lt: "<",
  lessthan: "<",
  le: "<=",
  gt: ">",
  greaterthan: ">",
  ge: ">=",
};

const TESTS: ReadonlyMap<string, Test> = new Map(
  Object.entries<Test>({
    defined: (value) => !(value instanceof Undefined),
    undefined: (value) => value instanceof Undefined,
    none: (value) => value === null,
    true: (value) => value === true,
    false: (value) => value === false,
    boolean: (value) => typeof value === "boolean",
    integer: (value) => typeof value === "bigint",
    float: (value) => typeof value === "number",
    number: (value) => numberOf(value) !== undefined,
    string: isText,
    escaped: (value) => value instanceof Markup,
    mapping: (value) => value instanceof Map,
    sequence: (value) => isSized(value) && !(Array.isArray(value) && isView(value)),
    iterable: (value) => isSized(value) || value instanceof OnePass,
    callable: (value) => typeof value === "function" || value instanceof Undefined,
    sameas: (value, other) => value === other,
    odd: (value) => equal(remainder(value, 2n), 1n),
    even: (value) => equal(remainder(value, 2n), 0n),
    divisibleby: (value, other) => equal(remainder(value, other), 0n),
    lower: (value) => /\p{Ll}/u.test(str(value)) && !/[\p{Lu}\p{Lt}]/u.test(str(value)),
    upper: (value) => /\p{Lu}/u.test(str(value)) && !/[\p{Ll}\p{Lt}]/u.test(str(value)),
  }),
);

/** One that is not known fails when it is used, since a template may guard its use. */
export const testNamed = (name: string): Test =>
  TESTS.get(name) ??
  COMPARISONS.get(ALIASES[name] ?? name) ??
  (() => {
    throw new Error(`the Jinja test ${name} is not supported`);
  });
