// What each keyword of JSON Schema takes. The validator does not ask, and would pass or fail every answer for a wrong value.
import { isRecord } from "../../../common/json.js";

type Test = (value: unknown) => boolean;

interface Rule {
  readonly what: string;
  readonly takes: Test;
  /** Its value is a schema or a list of them, or else schemas by name. */
  readonly holds?: "schemas" | "named";
}

const SPELLINGS: Readonly<Record<string, string>> = { "(?P<": "(?<", "\\A": "^", "\\Z": "$", "\\z": "$" };

/**
 * Python, Rust or plain JavaScript let any punctuation be escaped, take a hyphen beside `\w` for itself, and have the
 * spellings above. JavaScript's Unicode mode refuses them all.
 */
export const asUnicodePattern = (pattern: string): string =>
  pattern.replace(
    /\\([^A-Za-z0-9])|(\\[dswDSW])-|-(?=\\[dswDSW])|\(\?P<|\\[AZz]/gu,
    (found, escaped = "-", before = "") => SPELLINGS[found] ?? `${before}\\u{${escaped.codePointAt(0).toString(16)}}`,
  );

function isPattern(value: unknown): boolean {
  try {
    return typeof value === "string" && Boolean(new RegExp(asUnicodePattern(value), "u"));
  } catch {
    return false;
  }
}

const TYPES: readonly unknown[] = ["null", "boolean", "object", "array", "number", "integer", "string"];

const isType: Test = (value) => TYPES.includes(value);
const isText: Test = (value) => typeof value === "string";
const isNumber: Test = (value) => typeof value === "number";
const isBoolean: Test = (value) => typeof value === "boolean";
const isSchema: Test = (value) => isBoolean(value) || isRecord(value);
const listOf =
  (test: Test): Test =>
  (value) =>
    Array.isArray(value) && value.every(test);
const recordOf =
  (test: Test): Test =>
  (value) =>
    isRecord(value) && Object.values(value).every(test);
const either =
  (one: Test, other: Test): Test =>
  (value) =>
    one(value) || other(value);

/** By the keywords that they are for. */
const RULES: Readonly<Record<string, Rule>> = {
  "additionalItems additionalProperties contains else if not propertyNames then unevaluatedItems unevaluatedProperties":
    { what: "a schema", takes: isSchema, holds: "schemas" },
  "allOf anyOf oneOf prefixItems": { what: "a list of schemas", takes: listOf(isSchema), holds: "schemas" },
  items: { what: "a schema", takes: either(isSchema, listOf(isSchema)), holds: "schemas" },
  "$defs definitions dependentSchemas properties": {
    what: "an object of schemas",
    takes: recordOf(isSchema),
    holds: "named",
  },
  dependencies: {
    what: "an object of schemas or lists of names",
    takes: recordOf(either(isSchema, listOf(isText))),
    holds: "named",
  },
  patternProperties: {
    what: "an object of schemas, by JavaScript regular expressions",
    takes: (value) => recordOf(isSchema)(value) && Object.keys(value as object).every(isPattern),
    holds: "named",
  },
  "maxContains maxItems maxLength maxProperties maximum minContains minItems minLength minProperties minimum": {
    what: "a number",
    takes: isNumber,
  },
  "exclusiveMaximum exclusiveMinimum": { what: "a number", takes: either(isNumber, isBoolean) },
  multipleOf: { what: "a number above 0", takes: (value) => isNumber(value) && Number(value) > 0 },
  "$ref $recursiveRef": {
    what: "a place in this schema, which starts with #",
    takes: (value) => isText(value) && String(value).startsWith("#"),
  },
  $dynamicRef: { what: "left out, since it is not supported", takes: () => false },
  dependentRequired: { what: "an object of lists of names", takes: recordOf(listOf(isText)) },
  enum: { what: "a list", takes: Array.isArray },
  format: { what: "a string", takes: isText },
  pattern: { what: "a JavaScript regular expression", takes: isPattern },
  required: { what: "a list of names", takes: listOf(isText) },
  type: { what: `among ${TYPES.join(", ")}`, takes: either(isType, listOf(isType)) },
  uniqueItems: { what: "true or false", takes: isBoolean },
};

export const KEYWORDS: ReadonlyMap<string, Rule> = new Map(
  Object.entries(RULES).flatMap(([keywords, rule]) => keywords.split(" ").map((keyword) => [keyword, rule] as const)),
);
