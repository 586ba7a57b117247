// Turns statements into functions that write text.
import { compileCall, compileExpression, compileFilter, type Evaluate, Scope } from "./expressions.js";
import { str } from "./printing.js";
import type { Block, Expression, For, Parameter, Statement } from "./syntax.js";
import { type Callable, cannot, isTrue, itemsOf, Loop, Namespace, tuple, Undefined, type Value } from "./values.js";

interface Output {
  text: string;
}

/** Says so if it met a `break` or a `continue`. */
type Run = (scope: Scope, output: Output) => "Break" | "Continue" | undefined;

function compileBlock(block: Block): Run {
  const runs = block.map(compileStatement);
  return (scope, output) => {
    for (const run of runs) {
      const jump = run(scope, output);
      if (jump) return jump;
    }
    return undefined;
  };
}

/** A block's text. What it sets stays within it. */
export function compileText(block: Block): (scope: Scope) => string {
  const run = compileBlock(block);
  return (scope) => {
    const output = { text: "" };
    if (run(new Scope(scope), output)) throw new Error("`break` and `continue` must stand directly in a loop");
    return output.text;
  };
}

function compileTarget(node: Expression): (scope: Scope, value: Value) => void {
  if (node.type === "Identifier") return (scope, value) => scope.own.set(node.value, value);
  if (node.type === "TupleLiteral") {
    const targets = node.value.map(compileTarget);
    return (scope, value) => {
      const items = itemsOf(value);
      if (items.length !== targets.length)
        throw new Error(`cannot unpack ${items.length} into ${targets.length} names`);
      for (const [at, assign] of targets.entries()) assign(scope, items[at] ?? null);
    };
  }
  if (node.type !== "MemberExpression" || node.computed || node.property.type !== "Identifier")
    throw new Error("only names and a namespace's attributes can be set");
  const [owner, name] = [compileExpression(node.object), node.property.value];
  return (scope, value) => {
    const namespace = owner(scope);
    if (namespace instanceof Namespace) namespace.attributes.set(name, value);
    else cannot("set an attribute of", namespace);
  };
}

function compileFor({ loopvar, iterable, body, defaultBlock }: For): Run {
  const [source, test] =
    iterable.type === "SelectExpression"
      ? [compileExpression(iterable.lhs), compileExpression(iterable.test)]
      : [compileExpression(iterable)];
  const [assign, run, otherwise] = [compileTarget(loopvar), compileBlock(body), compileBlock(defaultBlock)];
  return (scope, output) => {
    const scopeWith = (item: Value): Scope => {
      const inner = new Scope(scope);
      assign(inner, item);
      return inner;
    };
    const all = itemsOf(source(scope));
    const items = test ? all.filter((item) => isTrue(test(scopeWith(item)))) : all;
    // Jinja runs the `else` block unless a pass reached its end.
    let hasPassed = false;
    for (const [index, item] of items.entries()) {
      const inner = scopeWith(item);
      inner.own.set("loop", new Loop(items, index));
      const jump = run(inner, output);
      if (jump === "Break") break;
      hasPassed ||= !jump;
    }
    return hasPassed ? undefined : otherwise(new Scope(scope), output);
  };
}

/** A macro sees the variables of the place where it was defined. */
function compileMacro(parameters: readonly Parameter[], body: Block): (outer: Scope) => Callable {
  const text = compileText(body);
  const declared = parameters.map((each): [string, Evaluate] =>
    each.type === "Identifier"
      ? [each.value, () => new Undefined(each.value)]
      : [each.key.value, compileExpression(each.value)],
  );
  return (outer) => (args, keywords) => {
    const scope = new Scope(outer);
    const others = new Map(keywords);
    for (const [at, [name, fallback]] of declared.entries()) {
      const given = at < args.length ? args[at] : keywords.get(name);
      scope.own.set(name, given === undefined ? fallback(scope) : given);
      others.delete(name);
    }
    const caller = keywords.get("caller");
    if (caller && others.delete("caller")) scope.own.set("caller", caller);
    if (!scope.own.has("varargs")) scope.own.set("varargs", tuple(...args.slice(declared.length)));
    if (!scope.own.has("kwargs")) scope.own.set("kwargs", others);
    return text(scope);
  };
}

const printing =
  (evaluate: Evaluate): Run =>
  (scope, output) => {
    output.text += str(evaluate(scope));
    return undefined;
  };

function setting(target: Expression, evaluate: Evaluate): Run {
  const assign = compileTarget(target);
  return (scope) => void assign(scope, evaluate(scope));
}

function compileStatement(node: Statement): Run {
  switch (node.type) {
    case "If": {
      const [test, yes, no] = [compileExpression(node.test), compileBlock(node.body), compileBlock(node.alternate)];
      return (scope, output) => (isTrue(test(scope)) ? yes : no)(scope, output);
    }
    case "For":
      return compileFor(node);
    case "Break":
    case "Continue":
    case "Comment": {
      const jump = node.type === "Comment" ? undefined : node.type;
      return () => jump;
    }
    case "Set":
      return setting(node.assignee, node.value ? compileExpression(node.value) : compileText(node.body));
    case "Macro":
      return setting(node.name, compileMacro(node.args, node.body));
    case "CallStatement": {
      const [call, caller] = [compileCall(node.call), compileMacro(node.callerArgs ?? [], node.body)];
      return printing((scope) => call(scope, caller(scope)));
    }
    case "FilterStatement":
      return printing(compileFilter(node.filter, compileText(node.body)));
    default:
      return printing(compileExpression(node));
  }
}
