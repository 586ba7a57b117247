// Some formats write values as bare text, so that only the tool's schema says whether `12` is a string.
import { isRecord, tryParseJson } from "../../../common/json.js";
import { type IsOffered, PYTHON, quoted, toJson } from "./literals.js";

type Schema = Record<string, unknown>;

const member = (value: unknown, key: string): unknown =>
  typeof value === "object" && value !== null && Object.hasOwn(value, key) ? (value as Schema)[key] : undefined;
const listed = (value: unknown): unknown[] => [value ?? []].flat();
const valuesOf = (value: unknown): unknown[] => (isRecord(value) ? Object.values(value) : []);
const constantsOf = (schema: Schema): unknown[] => [
  ...listed(schema.enum),
  ...("const" in schema ? [schema.const] : []),
];

function typeOf(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

/** These schemas, and all that they refer to or branch into. `isRuledOut` prunes the branches of a choice. */
function reachable(schemas: readonly unknown[], root: unknown, isRuledOut = (_: Schema): boolean => false): Schema[] {
  const target = ({ $ref }: Schema): unknown =>
    typeof $ref === "string"
      ? $ref
          .split("/")
          .slice(1)
          .map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"))
          .reduce(member, root)
      : undefined;
  const found = new Set(schemas.filter(isRecord));
  for (const schema of found) {
    const choices = [...listed(schema.anyOf), ...listed(schema.oneOf)].filter(isRecord);
    const possible = choices.filter((choice) => ![choice, target(choice)].filter(isRecord).some(isRuledOut));
    const others = [
      target(schema),
      schema.then,
      schema.else,
      ...listed(schema.allOf),
      ...valuesOf(schema.dependentSchemas),
    ];
    for (const next of [...(possible.length > 0 ? possible : choices), ...others]) if (isRecord(next)) found.add(next);
  }
  return [...found];
}

const typesOf = (schema: Schema): unknown[] => [
  ...listed(schema.type).map((type) => (type === "integer" ? "number" : type)),
  ...constantsOf(schema).map(typeOf),
  ...(schema.nullable ? ["null"] : []),
  ...(schema.properties ? ["object"] : []),
  ...(schema.items || schema.prefixItems ? ["array"] : []),
];

/** Gives a value's JSON text. It is a string, whole, unless it spells a value of another type that the schema allows. */
export type Typing = (key: string, text: string) => string;

const toolNamed = (tools: readonly unknown[], name: string | undefined): unknown =>
  tools.map((tool) => member(tool, "function")).find((each) => member(each, "name") === name);

export const parametersOf = (tools: readonly unknown[], name: string | undefined): unknown =>
  member(toolNamed(tools, name), "parameters");

/** A tool that declares no keys takes any. */
export const offeredBy =
  (tools: readonly unknown[]): IsOffered =>
  (name, key) => {
    if (key === undefined) return toolNamed(tools, name) !== undefined;
    const root = parametersOf(tools, name);
    const keys = reachable([root], root).flatMap(({ properties }) =>
      isRecord(properties) ? Object.keys(properties) : [],
    );
    return keys.length === 0 || keys.includes(key);
  };

/** `given` holds the call's values, since one of them can say which branch of the schema the others follow. */
export function typing(root: unknown, given: ReadonlyMap<string, string>): Typing {
  const isRuledOut = ({ properties }: Schema): boolean =>
    Object.entries(isRecord(properties) ? properties : {}).some(([key, property]) => {
      const [text, allowed] = [given.get(key), isRecord(property) ? constantsOf(property) : []];
      return (
        text !== undefined && allowed.length > 0 && allowed.every((each) => typeof each === "string" && each !== text)
      );
    });
  const objects = reachable([root], root, isRuledOut);
  return (key, text) => {
    const declared = objects.flatMap(({ properties }) => member(properties, key) ?? []);
    // The agent's own patterns are never run, so any of them may apply.
    const schemas =
      declared.length > 0
        ? declared
        : objects.flatMap((each) => [each.additionalProperties, ...valuesOf(each.patternProperties)]);
    const allowed = reachable(schemas, root)
      .flatMap(typesOf)
      .filter((type) => type !== "string");
    const json = allowed.length > 0 ? toJson(text, PYTHON) : null;
    return json !== null && allowed.includes(typeOf(tryParseJson(json))) ? json : quoted(text);
  };
}
