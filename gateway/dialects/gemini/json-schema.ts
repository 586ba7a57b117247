// Google's own schema language, as JSON Schema.
import { isRecord, tryParseBounded } from "../../../common/json.js";
import { withSpellingOf } from "../../../common/spellings.js";
import type { Json } from "../wire.js";
import { withCamelKeys } from "./schema.js";

/** In the order of their numbers, which Google's gRPC-based clients send over REST. */
const TYPES = ["type_unspecified", "string", "number", "integer", "boolean", "array", "object", "null"];

/** Copies a schema, with `convert` applied to each schema directly inside it. */
function withParts(schema: Json, convert: (part: unknown) => unknown): Json {
  const mapped = (members: Json, map: (key: string, value: unknown) => unknown): Json =>
    withSpellingOf(members, Object.fromEntries(Object.entries(members).map(([key, each]) => [key, map(key, each)])));
  return mapped(schema, (key, value) => {
    if (key === "type" && typeof value === "string") return value.toLowerCase();
    if (key === "type" && typeof value === "number") return TYPES[value];
    if (key === "properties" && isRecord(value)) return mapped(value, (_name, each) => convert(each));
    if (key !== "items" && key !== "anyOf") return value;
    return Array.isArray(value) ? value.map(convert) : convert(value);
  });
}

/** A function's parameters are only shown, so they stay as written but for what would hide their types. */
export function parametersSchema(schema: unknown): unknown {
  if (!isRecord(schema)) return schema;
  const { any_of: anyOf, ...rest } = schema;
  return withParts(anyOf ? { ...rest, anyOf } : schema, parametersSchema);
}

/** The API's 64-bit integers travel as strings. */
const COUNTS = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

function inOrder(properties: Json, names: readonly unknown[]): Json {
  const first = names.filter((name): name is string => typeof name === "string" && Object.hasOwn(properties, name));
  return { ...Object.fromEntries(first.map((name) => [name, null])), ...properties };
}

function orNull(schema: Json): Json {
  const { type, enum: values, anyOf } = schema;
  return {
    ...schema,
    ...(typeof type === "string" && type !== "null" && { type: [type, "null"] }),
    ...(Array.isArray(values) && { enum: [...values, null] }),
    ...(Array.isArray(anyOf) && { anyOf: [...anyOf, { type: "null" }] }),
  };
}

/** A reply is checked against its schema, so each keyword must mean what it does in JSON Schema. */
export function replySchema(written: Json): Json {
  const set = Object.fromEntries(Object.entries(withCamelKeys(written) as Json).filter(([, value]) => value !== null));
  const { nullable, propertyOrdering, ...schema } = withParts(set, (part) =>
    isRecord(part) ? replySchema(part) : part,
  );
  const unquoted = (value: unknown): unknown => (typeof value === "string" ? (tryParseBounded(value) ?? value) : value);
  for (const count of COUNTS) if (count in schema) schema[count] = unquoted(schema[count]);
  if (Array.isArray(schema.enum) && ["integer", "number", "boolean"].includes(schema.type as string))
    schema.enum = schema.enum.map(unquoted);
  if (isRecord(schema.properties) && Array.isArray(propertyOrdering))
    schema.properties = inOrder(schema.properties, propertyOrdering);
  if (schema.type === "type_unspecified") delete schema.type;
  if (schema.format === "enum") delete schema.format;
  return nullable === true ? orNull(schema) : schema;
}
