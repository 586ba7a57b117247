// Turns an expression into a function of the variables in scope.
import { filterNamed } from "./filters.js";
import { getAttribute, getItem, getSlice } from "./members.js";
import { COMPARISONS, OPERATORS } from "./operators.js";
import type { Argument, Binary, Call, Expression, Member, Name } from "./syntax.js";
import {
  asText,
  type Callable,
  cannot,
  dictOf,
  isTrue,
  itemsOf,
  NO_KEYWORDS,
  numberOf,
  tuple,
  Undefined,
  type Value,
} from "./values.js";

export class Scope {
  readonly own = new Map<string, Value>();

  constructor(private readonly outer?: Scope) {}

  get(name: string): Value {
    const value = this.own.get(name);
    if (value !== undefined) return value;
    return this.outer ? this.outer.get(name) : new Undefined(name);
  }
}

export type Evaluate = (scope: Scope) => Value;

const CONSTANTS = new Map(
  Object.entries({ true: true, True: true, false: false, False: false, none: null, None: null }),
);

const constant =
  (value: Value): Evaluate =>
  () =>
    value;

/** `args` holds any arguments that go before the written ones, and `caller` is the body of a `call` block. */
type Apply = (callee: Callable, scope: Scope, args: Value[], caller?: Callable) => Value;

function compileArguments(nodes: readonly Argument[]): Apply {
  const compiled = nodes.map((node) => {
    if (node.type === "KeywordArgumentExpression") return { node, evaluate: compileExpression(node.value) };
    const isSpread = node.type === "SpreadExpression" || node.type === "KeywordSpreadExpression";
    return { node, evaluate: compileExpression(isSpread ? node.argument : node) };
  });
  return (callee, scope, args, caller) => {
    const keywords: [string, Value][] = caller ? [["caller", caller]] : [];
    for (const { node, evaluate } of compiled) {
      const value = evaluate(scope);
      if (node.type === "KeywordArgumentExpression") keywords.push([node.key.value, value]);
      else if (node.type === "SpreadExpression") args.push(...itemsOf(value));
      else if (node.type !== "KeywordSpreadExpression") args.push(value);
      else for (const key of itemsOf(value)) keywords.push([asText(key), getItem(value, key)]);
    }
    return callee(args, keywords.length > 0 ? new Map(keywords) : NO_KEYWORDS);
  };
}

export function compileCall(node: Call): (scope: Scope, caller?: Callable) => Value {
  const [callee, apply] = [compileExpression(node.callee), compileArguments(node.args)];
  return (scope, caller) => {
    const value = callee(scope);
    return typeof value === "function" ? apply(value, scope, [], caller) : cannot("call", value);
  };
}

export function compileFilter(node: Name | Call, operand: Evaluate): Evaluate {
  const [name, args] = node.type === "Identifier" ? [node, []] : [node.callee, node.args];
  if (name.type !== "Identifier") throw new Error("a filter must be a name");
  const [filter, apply] = [filterNamed(name.value), compileArguments(args)];
  return (scope) => apply(filter, scope, [operand(scope)]);
}

function compileMember({ object, property, computed }: Member): Evaluate {
  const owner = compileExpression(object);
  if (property.type === "Identifier" && !computed) return (scope) => getAttribute(owner(scope), property.value);
  if (property.type !== "SliceExpression") {
    const key = compileExpression(property);
    return (scope) => getItem(owner(scope), key(scope));
  }
  const bound = (node: Expression | undefined): Evaluate => (node ? compileExpression(node) : constant(null));
  const [start, stop, step] = [bound(property.start), bound(property.stop), bound(property.step)];
  return (scope) => getSlice(owner(scope), start(scope), stop(scope), step(scope));
}

const unbracketedLeft = ({ left, operator }: Binary): Binary | undefined =>
  left.type === "BinaryExpression" && left.operator.depth === operator.depth ? left : undefined;

/** `a + b ~ c` is `a + (b ~ c)`, but the library's grammar gives the two one rank. */
function regrouped(node: Binary): Binary {
  const left = node.operator.value === "~" ? unbracketedLeft(node) : undefined;
  const inner = left && regrouped(left);
  if (!inner || !["+", "-"].includes(inner.operator.value)) return node;
  return { ...inner, right: { ...node, left: inner.right } };
}

function compileBinary(node: Binary): Evaluate {
  const symbol = node.operator.value;
  const inner = unbracketedLeft(node);
  const [left, right] = [compileExpression(node.left), compileExpression(node.right)];
  const operator = OPERATORS.get(symbol);
  if (!operator)
    return (scope) => {
      const value = left(scope);
      return isTrue(value) === (symbol === "or") ? value : right(scope);
    };
  // `a < b < c` is a chain, and `(a < b) == c` is not.
  if (!inner || !COMPARISONS.has(symbol) || !COMPARISONS.has(inner.operator.value))
    return (scope) => operator(left(scope), right(scope));
  const middle = compileExpression(inner.right);
  return (scope) => left(scope) && operator(middle(scope), right(scope));
}

function compileChoice(test: Expression, yes: Expression, no: Evaluate): Evaluate {
  const [condition, chosen] = [compileExpression(test), compileExpression(yes)];
  return (scope) => (isTrue(condition(scope)) ? chosen(scope) : no(scope));
}

export function compileExpression(node: Expression): Evaluate {
  switch (node.type) {
    case "StringLiteral":
    case "FloatLiteral":
    case "IntegerLiteral":
      if (node.type !== "IntegerLiteral") return constant(node.value);
      if (!Number.isSafeInteger(node.value)) throw new Error(`a literal as large as ${node.value} is not supported`);
      return constant(BigInt(node.value));
    case "Identifier": {
      const value = CONSTANTS.get(node.value);
      return value === undefined ? (scope) => scope.get(node.value) : constant(value);
    }
    case "ArrayLiteral":
    case "TupleLiteral": {
      const items = node.value.map(compileExpression);
      const evaluate = (scope: Scope): Value[] => items.map((item) => item(scope));
      return node.type === "ArrayLiteral" ? evaluate : (scope) => tuple(...evaluate(scope));
    }
    case "ObjectLiteral": {
      const pairs = [...node.value].map((pair) => pair.map(compileExpression));
      return (scope) => dictOf(pairs.map((pair) => pair.map((each) => each(scope))));
    }
    case "UnaryExpression": {
      const operand = compileExpression(node.argument);
      if (node.operator.value === "not") return (scope) => !isTrue(operand(scope));
      return (scope) => {
        const value = operand(scope);
        const number = numberOf(value) ?? cannot("give a sign to", value);
        return node.operator.value === "-" ? -number : number;
      };
    }
    case "BinaryExpression":
      return compileBinary(regrouped(node));
    case "MemberExpression":
      return compileMember(node);
    case "CallExpression":
      return compileCall(node);
    case "FilterExpression":
      return compileFilter(node.filter, compileExpression(node.operand));
    case "Ternary":
      return compileChoice(node.condition, node.trueExpr, compileExpression(node.falseExpr));
    case "SelectExpression":
      return compileChoice(node.test, node.lhs, constant(new Undefined("an `if` with no `else`")));
  }
}
