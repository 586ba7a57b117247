// The Jinja library ignores the argument of `strip`, `lstrip` and `rstrip`. Qwen3's template relies on it, to remove
// newlines and keep indentation, so those calls are pointed at functions that behave as Python's do.
import { Template } from "@huggingface/jinja";
import { isRecord } from "../../src/shared/json.js";

const stripper =
  (left: boolean, right: boolean) =>
  (text: string, chars: string): string => {
    let [start, end] = [0, text.length];
    while (left && start < end && chars.includes(text.charAt(start))) start++;
    while (right && start < end && chars.includes(text.charAt(end - 1))) end--;
    return text.slice(start, end);
  };

const FUNCTIONS = {
  python_strip: stripper(true, true),
  python_lstrip: stripper(true, false),
  python_rstrip: stripper(false, true),
};

function redirectStrips(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? node.values() : Object.values(node)) redirectStrips(child);
  if (!isRecord(node) || node.type !== "CallExpression" || !Array.isArray(node.args) || node.args.length !== 1) return;
  const { callee } = node;
  if (!isRecord(callee) || callee.computed || !isRecord(callee.property)) return;
  const name = `python_${callee.property.value}`;
  if (name in FUNCTIONS)
    Object.assign(node, { callee: { type: "Identifier", value: name }, args: [callee.object, ...node.args] });
}

export type Render = (context: Readonly<Record<string, unknown>>) => string;

export function compileJinja(source: string): Render {
  const template = new Template(source);
  redirectStrips(template.parsed);
  return (context) => template.render({ ...context, ...FUNCTIONS });
}
