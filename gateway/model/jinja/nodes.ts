// The library's syntax tree, as far as it is read here, and the nodes that are added to it.
import { isRecord } from "../../../common/json.js";
import type { Value } from "./values.js";

export interface Node {
  readonly type: string;
  readonly value: unknown;
  readonly operand: Node;
  readonly filter: Node;
  readonly test: Node;
  readonly negate: boolean;
  readonly callee: Node;
  readonly args: readonly Node[];
  readonly key: Node;
  readonly object: Node;
  readonly property: Node;
  readonly computed: boolean;
  readonly operator: Node;
  readonly left: Node;
  readonly right: Node;
  readonly body: readonly Node[];
  readonly alternate: readonly Node[];
}

/** A value that is written out. */
export const PRINTED = "Printed";
/** A value that has been computed already. */
export const KNOWN = "Known";
/** What a loop runs over. */
export const ITERATED = "Iterated";
/** One pass through a loop. */
export const PASS = "Pass";

const BLOCKS = ["body", "alternate", "defaultBlock"];
const NOT_PRINTED = /^(If|For|Set|Macro|CallStatement|FilterStatement|Comment|Break|Continue|StringLiteral)$/;

export const known = (value: Value): Node => ({ type: KNOWN, value }) as Node;

export function addOwnNodes(node: unknown): void {
  if (!isRecord(node)) return;
  for (const block of BLOCKS.map((name) => node[name]).filter((each) => Array.isArray(each)))
    for (const [at, statement] of (block as Node[]).entries()) {
      if (NOT_PRINTED.test(statement.type)) addOwnNodes(statement);
      else block[at] = { type: PRINTED, operand: statement };
    }
  if (node.type !== "For" || !isRecord(node.iterable)) return;
  node.body = [{ type: PASS, body: node.body }];
  const [holder, key] = node.iterable.type === "SelectExpression" ? [node.iterable, "lhs"] : [node, "iterable"];
  holder[key] = { type: ITERATED, operand: holder[key] };
}
