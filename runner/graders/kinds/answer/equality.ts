// Whether two trees are the same mathematics.
import { evaluate, FAR_POINTS, inFloats, isClose, isDefined, POINTS } from "./evaluate.js";
import { type Expression, nameOf, node } from "./expression.js";

type Trees = readonly Expression[];

const INFINITY: Expression = { operator: "name", name: "∞" };
const isRelation = ({ operator }: Expression): boolean => /^[=≈≠<>≤≥∈]+$/.test(operator);
const isOrdered = ({ operator }: Expression): boolean => /^(?:[([][)\]]|matrix|row)$/.test(operator);
const isVariable = (tree: Expression | undefined): boolean => !["π", "∞", "e", "i", null].includes(nameOf(tree));
export const hasVariable = (tree: Expression): boolean => isVariable(tree) || (tree.operands ?? []).some(hasVariable);

const hasChoice = (tree: Expression): boolean => tree.operator === "±" || (tree.operands ?? []).some(hasChoice);
const withSign = (tree: Expression, sign: string): Expression =>
  tree.operands
    ? node(tree.operator === "±" ? sign : tree.operator, ...tree.operands.map((each) => withSign(each, sign)))
    : tree;

/** A list's or a set's members, with both values of each ±. Anything else is its own only member. */
function membersOf(tree: Expression): Trees {
  const items = tree.operator === "list" || tree.operator === "set" ? (tree.operands ?? []) : [tree];
  return items.flatMap((item) => (hasChoice(item) ? [withSign(item, "+"), withSign(item, "-")] : item));
}

const inOrder = (a: Trees, b: Trees): boolean =>
  a.length === b.length && a.every((each, at) => isEqual(each, b[at] as Expression));

function inAnyOrder(a: Trees, b: Trees): boolean {
  const left = [...b];
  const isTaken = (each: Expression): boolean => {
    const at = left.findIndex((other) => isEqual(each, other));
    return at >= 0 && left.splice(at, 1).length > 0;
  };
  return a.length === b.length && a.every(isTaken);
}

/** `b > a` as `a < b`. */
function ascending(tree: Expression): Expression {
  if (!/^[>≥]+$/.test(tree.operator)) return tree;
  const signs = [...tree.operator].reverse().map((sign) => (sign === ">" ? "<" : "≤"));
  return node(signs.join(""), ...(tree.operands ?? []).toReversed());
}

/** What a relation says its unknown is: 5 for `x = 5`, and an interval for `1 < x ≤ 2`. */
function solved({ operator, operands = [] }: Expression): Expression | undefined {
  const [first, second, third] = operands;
  const isUnknown = isVariable(first) || (first?.operator === "()" && first.operands?.every(isVariable));
  if (/^(?:=+|∈)$/.test(operator)) return isUnknown ? operands.at(-1) : undefined;
  if (!first || !second || !/^[<≤]{1,2}$/.test(operator)) return undefined;
  const [opening, closing] = [operator.startsWith("<") ? "(" : "[", operator.endsWith("<") ? ")" : "]"];
  if (third) return isVariable(second) ? node(opening + closing, first, third) : undefined;
  if (isVariable(first)) return node(`(${closing}`, node("neg", INFINITY), second);
  return isVariable(second) ? node(`${opening})`, first, INFINITY) : undefined;
}

/** An equation may be scaled by any constant, and an inequality by a positive one. */
function isSameRelation(a: Expression, b: Expression): boolean {
  const [left = [], right = []] = [a.operands, b.operands];
  if (a.operator !== b.operator) return false;
  if (inOrder(left, right)) return true;
  if (left.length !== 2 || !hasVariable(a)) return false;
  const ratio = node("/", node("-", ...left), node("-", ...right));
  const scale = evaluate(ratio, 0);
  const { re } = inFloats(scale);
  const isAllowed = /[<≤]/.test(a.operator) ? re > 0 : re !== 0;
  return isAllowed && POINTS.every((point) => isClose(evaluate(ratio, point), scale));
}

/** A matrix of one column is also written as a tuple. */
function asTuple(tree: Expression): Expression {
  const rows = tree.operator === "matrix" ? (tree.operands ?? []) : [];
  const isColumn = rows.length > 1 && rows.every(({ operands }) => operands?.length === 1);
  return isColumn ? node("()", ...rows.flatMap(({ operands = [] }) => operands)) : tree;
}

const spelled = (tree: Expression): string =>
  JSON.stringify(tree, (_, value: unknown) => (typeof value === "bigint" ? String(value) : value));

const hasAbs = (tree: Expression): boolean => tree.operator === "abs" || (tree.operands ?? []).some(hasAbs);

function isSameFunction(a: Expression, b: Expression): boolean {
  const points = [a, b].some(hasAbs) ? [...POINTS, ...FAR_POINTS] : POINTS;
  const values = points.map((point) => [evaluate(a, point), evaluate(b, point)] as const);
  const defined = values.filter((pair) => pair.some(isDefined));
  if (defined.length > 0) return defined.every(([x, y]) => isClose(x, y));
  // What cannot be evaluated, such as ∞ or 2^{99999}, must be written alike.
  return spelled(a) === spelled(b);
}

export function isEqual(first: Expression, second: Expression): boolean {
  const [a, b] = [first, second].map((tree) => asTuple(ascending(tree))) as [Expression, Expression];
  if (isRelation(a) && isRelation(b) && isSameRelation(a, b)) return true;
  if (isRelation(a) || isRelation(b)) {
    // `x = 5` is not `y = 5`.
    if (a.operator === "=" && b.operator === "=") return false;
    const [x, y] = [a, b].map((tree) => (isRelation(tree) ? solved(tree) : tree));
    return x !== undefined && y !== undefined && isEqual(x, y);
  }
  const [left, right] = [membersOf(a), membersOf(b)];
  if (left[0] !== a || right[0] !== b) return inAnyOrder(left, right);
  const [these = [], those = []] = [a.operands, b.operands];
  if (a.operator === "neg" && b.operator === "neg") return inOrder(these, those);
  if (a.operator === "∪") return b.operator === "∪" && inAnyOrder(these, those);
  if (isOrdered(a) || (a.operator === "base" && b.operator === "base"))
    return a.operator === b.operator && inOrder(these, those);
  // The question names the base, so an answer may leave it out.
  const [x = a, y = b] = [a, b].map((tree) => (tree.operator === "base" ? tree.operands?.[0] : tree));
  return isSameFunction(x, y);
}
