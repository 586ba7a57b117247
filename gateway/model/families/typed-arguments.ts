// For formats whose values are bare text, so that only the tool's schema says whether `12` or `null` is a string.
import { isRecord, tryParseJson } from "../../../common/json.js";

const PYTHON_LITERALS: Readonly<Record<string, string>> = { True: "true", False: "false", None: "null" };

const member = (value: unknown, key: string): unknown =>
  isRecord(value) && Object.hasOwn(value, key) ? value[key] : undefined;

function typeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

function allowedTypes(schema: unknown, root: unknown, seen: Set<unknown>): unknown[] {
  if (!isRecord(schema) || seen.has(schema)) return [];
  seen.add(schema);
  const listed = (key: string): unknown[] => [schema[key] ?? []].flat();
  const target = typeof schema.$ref === "string" ? schema.$ref.split("/").slice(1).reduce(member, root) : undefined;
  const branches = [target, ...["anyOf", "oneOf", "allOf"].flatMap(listed)];
  return [
    ...listed("type").map((type) => (type === "integer" ? "number" : type)),
    ...[...listed("enum"), ...("const" in schema ? [schema.const] : [])].map(typeOf),
    ...(schema.nullable ? ["null"] : []),
    ...(schema.properties ? ["object"] : []),
    ...branches.flatMap((branch) => allowedTypes(branch, root, seen)),
  ];
}

/** JSON text. A value is a string, whole, unless it spells a value of another type that the schema allows. */
export function typedArguments(
  tools: readonly unknown[],
  name: string,
  pairs: readonly (readonly [string, string])[],
): string {
  const definition = tools.map((tool) => member(tool, "function")).find((each) => member(each, "name") === name);
  const root = member(definition, "parameters");
  const members = pairs.map(([key, text]) => {
    const json = String(member(PYTHON_LITERALS, text.trim()) ?? text.trim());
    const type = typeOf(tryParseJson(json));
    const allowed = allowedTypes(member(member(root, "properties"), key), root, new Set());
    return `${JSON.stringify(key)}: ${type !== "string" && allowed.includes(type) ? json : JSON.stringify(text)}`;
  });
  return `{${members.join(", ")}}`;
}

/** The two groups of each match of a sticky pattern, or null unless the matches cover all of the text with no `slip` in a value. */
export function pairsIn(text: string, pattern: RegExp, slip: RegExp): [string, string][] | null {
  const matches = [...text.matchAll(pattern)];
  const covered = matches.reduce((length, [whole]) => length + whole.length, 0);
  return text.slice(covered).trim() || matches.some(([, , value = ""]) => slip.test(value))
    ? null
    : matches.map(([, key = "", value = ""]) => [key.trim(), value]);
}
