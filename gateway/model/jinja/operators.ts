// Python's operators.
import { escapeHtml, str } from "./printing.js";
import { interpolate } from "./strings.js";
import {
  asIndex,
  asKey,
  asText,
  cannot,
  itemsOf,
  Markup,
  numberOf,
  ofKind,
  Undefined,
  unmarked,
  type Value,
} from "./values.js";

type Operator = (left: Value, right: Value) => Value;

export function equal(left: Value, right: Value | undefined): boolean {
  if (left === right) return true;
  if (right === undefined) return false;
  if (Array.isArray(left) && Array.isArray(right))
    return left.kind === right.kind && left.length === right.length && left.every((item, at) => equal(item, right[at]));
  if (left instanceof Map && right instanceof Map)
    return left.size === right.size && [...left].every(([key, member]) => equal(member, right.get(key)));
  if (left instanceof Undefined) return right instanceof Undefined;
  const [a, b] = [numberOf(left), numberOf(right)];
  return a !== undefined && b !== undefined ? a <= b && a >= b : unmarked(left) === unmarked(right);
}

/** Negative if `left` sorts first. */
export function compare(left: Value, right: Value): number {
  const [a, b] = [numberOf(left) ?? unmarked(left), numberOf(right) ?? unmarked(right)];
  if (Array.isArray(a) && Array.isArray(b)) {
    const at = a.findIndex((item, index) => index < b.length && !equal(item, b[index]));
    return at < 0 ? a.length - b.length : compare(a[at] ?? null, b[at] ?? null);
  }
  // UTF-8 sorts by code point, as Python does, and UTF-16 does not.
  if (typeof a === "string" && typeof b === "string") return Buffer.compare(Buffer.from(a), Buffer.from(b));
  const [x, y] = [numberOf(a), numberOf(b)];
  if (x === undefined || y === undefined) return cannot("compare", left, right);
  return Number(x > y) - Number(x < y);
}

function contains(container: Value, item: Value): boolean {
  const plain = unmarked(container);
  if (typeof plain === "string") return plain.includes(asText(item));
  return plain instanceof Map ? plain.has(asKey(item)) : itemsOf(plain).some((each) => equal(each, item));
}

/** Two integers give an integer, unless `exact` gives nothing. */
const arithmetic =
  (
    verb: string,
    inexact: (a: number, b: number) => number,
    exact?: (a: bigint, b: bigint) => bigint | null,
  ): Operator =>
  (left, right) => {
    const [a, b] = [numberOf(left), numberOf(right)];
    if (a === undefined || b === undefined) return cannot(verb, left, right);
    if (verb === "divide" && Number(b) === 0) throw new Error("cannot divide by zero");
    return (typeof a === "bigint" && typeof b === "bigint" ? exact?.(a, b) : null) ?? inexact(Number(a), Number(b));
  };

const floorRest = (a: bigint, b: bigint): bigint => ((a % b) + b) % b;
const sum = arithmetic(
  "add",
  (a, b) => a + b,
  (a, b) => a + b,
);
const product = arithmetic(
  "multiply",
  (a, b) => a * b,
  (a, b) => a * b,
);
/** It has the divisor's sign, even if it is 0. */
const floatRest = (a: number, b: number): number => (a % b === 0 ? 0 * b : a < 0 !== b < 0 ? (a % b) + b : a % b);
const rest = arithmetic("divide", floatRest, floorRest);

export function add(left: Value, right: Value): Value {
  if (typeof left === "string" && typeof right === "string") return left + right;
  if (typeof unmarked(left) === "string" && typeof unmarked(right) === "string")
    return new Markup(escapeHtml(left) + escapeHtml(right));
  if (Array.isArray(left) && Array.isArray(right) && left.kind === right.kind)
    return ofKind(left.kind, left.concat(right));
  return sum(left, right);
}

function multiply(left: Value, right: Value): Value {
  const [repeated, times] = numberOf(left) === undefined ? [left, right] : [right, left];
  if (typeof repeated === "string") return repeated.repeat(Math.max(asIndex(times), 0));
  if (!Array.isArray(repeated)) return product(left, right);
  return ofKind(repeated.kind, Array.from({ length: asIndex(times) }, () => repeated).flat());
}

export function remainder(left: Value, right: Value): Value {
  if (typeof left !== "string") return rest(left, right);
  return interpolate(left, Array.isArray(right) && right.kind === "tuple" ? right : [right]);
}

export const COMPARISONS: ReadonlyMap<string, (left: Value, right: Value) => boolean> = new Map([
  ["==", equal],
  ["!=", (left: Value, right: Value) => !equal(left, right)],
  ["<", (left, right) => compare(left, right) < 0],
  ["<=", (left, right) => compare(left, right) <= 0],
  [">", (left, right) => compare(left, right) > 0],
  [">=", (left, right) => compare(left, right) >= 0],
  ["in", (left, right) => contains(right, left)],
  ["not in", (left, right) => !contains(right, left)],
]);

export const OPERATORS: ReadonlyMap<string, Operator> = new Map(
  Object.entries<Operator>({
    ...Object.fromEntries(COMPARISONS),
    "~": (left, right) => str(left) + str(right),
    "+": add,
    "*": multiply,
    "%": remainder,
    "/": arithmetic("divide", (a, b) => a / b),
    "-": arithmetic(
      "subtract",
      (a, b) => a - b,
      (a, b) => a - b,
    ),
    "//": arithmetic(
      "divide",
      (a, b) => Math.floor(a / b),
      (a, b) => (a - floorRest(a, b)) / b,
    ),
    "**": arithmetic(
      "raise",
      (a, b) => a ** b,
      (a, b) => (b < 0n ? null : a ** b),
    ),
  }),
);
