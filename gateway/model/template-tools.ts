// The APIs need only a tool's name, and some templates fail on any field that is left out.
import { isRecord } from "../../common/json.js";
import { withSpellingOf } from "../../common/spellings.js";

type Fields = Record<string, unknown>;

/** A copy whose member `key` has been changed. What is not an object is left alone. */
const changing = (owner: unknown, key: string, change: (member: unknown) => unknown): unknown =>
  isRecord(owner) ? withSpellingOf(owner, { ...owner, [key]: change(owner[key]) }) : owner;

const orElse = (owner: unknown, defaults: Fields): unknown =>
  Object.entries(defaults).reduce((filled, [key, value]) => changing(filled, key, (given) => given ?? value), owner);

function described(properties: unknown): unknown {
  if (!isRecord(properties)) return properties;
  const entries = Object.entries(properties).map(([name, schema]) => [name, orElse(schema, { description: "" })]);
  return withSpellingOf(properties, Object.fromEntries(entries));
}

/** None changes what a tool accepts. */
const FILLS: readonly ((definition: unknown) => unknown)[] = [
  (definition) => orElse(definition, { description: "" }),
  (definition) =>
    changing(definition, "parameters", (given) => orElse(given ?? {}, { type: "object", properties: {} })),
  (definition) =>
    changing(definition, "parameters", (given) => changing(orElse(given, { required: [] }), "properties", described)),
];

/** The list with more and more of its optional fields filled in, so that a template is given no more than it needs. */
export function* fullerTools(given: readonly unknown[]): Generator<readonly unknown[]> {
  let tools = given;
  for (const fill of FILLS) {
    tools = tools.map((tool) => changing(tool, "function", fill));
    yield tools;
  }
}
