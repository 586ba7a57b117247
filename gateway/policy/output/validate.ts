// JSON Schema, by a validator that neither fetches nor generates code. Only `check.ts` bounds its time.
import { createContext, Script } from "node:vm";
import { dereference, type Schema, type SchemaDraft, validate } from "@cfworker/json-schema";
import { z } from "zod";
import { messageOf } from "../../../common/errors.js";
import { isRecord } from "../../../common/json.js";

/** With no `json`, it is about the schema itself. */
export interface Question {
  readonly schema: unknown;
  readonly json?: string;
}

/** The fault in words, or null for none. */
export type Verdict = { readonly problem: string | null } | "timeout";

/** Python and Rust let any punctuation be escaped, and name a group with a P. JavaScript's Unicode mode does neither. */
const asUnicodePattern = (pattern: string): string =>
  pattern.replace(/\\([^A-Za-z0-9])|\(\?P</gu, (_, escaped?: string) =>
    escaped ? `\\u{${escaped.codePointAt(0)?.toString(16)}}` : "(?<",
  );

function compiles(pattern: string): boolean {
  try {
    return Boolean(new RegExp(pattern, "u"));
  } catch {
    return false;
  }
}

const pattern = z.string().transform(asUnicodePattern).refine(compiles, "is not a JavaScript regular expression");
const typeName = z.enum(["null", "boolean", "object", "array", "number", "integer", "string"]);
const names = z.array(z.string());
const reference = z.string().startsWith("#", "must start with #, since no other document is read");
const child = z.union([z.boolean(), z.record(z.string(), z.unknown())], "must be a schema");
const children = z.array(child).min(1);
const each = <T>(keywords: string, shape: T): Record<string, T> =>
  Object.fromEntries(keywords.split(" ").map((keyword) => [keyword, shape]));

const WITH_SCHEMAS = {
  ...each("additionalItems additionalProperties contains else if not propertyNames then", child),
  ...each("unevaluatedItems unevaluatedProperties", child),
  ...each("allOf anyOf oneOf prefixItems", children),
  items: z.union([child, z.array(child)], "must be a schema"),
};
const WITH_NAMED_SCHEMAS = {
  ...each("$defs definitions dependentSchemas properties", z.record(z.string(), child)),
  dependencies: z.record(z.string(), z.union([child, names])),
  patternProperties: z.record(pattern, child),
};

/** One level of a schema. The validator takes any value for a keyword, and would then pass or fail every answer. */
const keywordsSchema = z
  .object({
    ...WITH_SCHEMAS,
    ...WITH_NAMED_SCHEMAS,
    ...each("maxContains maxItems maxLength maxProperties", z.number().min(0)),
    ...each("minContains minItems minLength minProperties", z.number().min(0)),
    ...each("maximum minimum", z.number()),
    ...each("exclusiveMaximum exclusiveMinimum", z.union([z.number(), z.boolean()], "must be a number")),
    $dynamicRef: z.never("is not supported"),
    $recursiveRef: z.literal("#"),
    $ref: reference,
    dependentRequired: z.record(z.string(), names),
    enum: z.array(z.unknown()),
    format: z.string(),
    multipleOf: z.number().positive(),
    pattern,
    required: names,
    type: z.union([typeName, z.array(typeName).min(1)], `must be among ${typeName.options.join(", ")}`),
    uniqueItems: z.boolean(),
  })
  .partial();

function draftOf({ $schema }: Schema): SchemaDraft {
  const [, number] = /draft-0(\d)/.exec(String($schema)) ?? [];
  return number ? (number === "4" ? "4" : "7") : "2020-12";
}

/** Throws for a schema that is not valid. It reads a copy, since the validator writes to its schema. */
function compile(given: unknown): { problemWith(value: unknown, part?: Schema): string | null; targets: Set<Schema> } {
  const root: Schema = structuredClone(given) as Schema;
  const lookup = dereference(root);
  const seen = new Set<unknown>();
  const targets = new Set<Schema>();

  function visit(part: unknown, path: string): void {
    if (!isRecord(part) || seen.has(part)) return;
    seen.add(part);
    const { data, error } = keywordsSchema.safeParse(part);
    if (!data) throw new Error(`${[path, ...(error.issues[0]?.path ?? [])].join("/")}: ${error.issues[0]?.message}`);
    if (data.pattern) part.pattern = data.pattern;
    if (isRecord(part.patternProperties))
      part.patternProperties = Object.fromEntries(
        Object.entries(part.patternProperties).map(([key, value]) => [asUnicodePattern(key), value]),
      );
    for (const [keyword, value] of Object.entries(part)) {
      const isMany = Object.hasOwn(WITH_NAMED_SCHEMAS, keyword) || Array.isArray(value);
      if (!Object.hasOwn(WITH_SCHEMAS, keyword) && !Object.hasOwn(WITH_NAMED_SCHEMAS, keyword)) continue;
      if (isMany) for (const [key, one] of Object.entries(value as object)) visit(one, `${path}/${keyword}/${key}`);
      else visit(value, `${path}/${keyword}`);
    }
    if (!data.$ref) return;
    const target = lookup[(part as Schema).__absolute_ref__ ?? data.$ref];
    if (target === undefined) throw new Error(`${path}/$ref: there is nothing at ${data.$ref}`);
    if (isRecord(target)) targets.add(target);
  }
  visit(root, "#");
  // A reference can lead under a keyword that is not known.
  for (const target of targets) visit(target, target.__absolute_uri__?.replace(/^[^#]*/, "") ?? "#");

  const draft = draftOf(root);
  return {
    targets,
    problemWith(value, part = root) {
      const { valid, errors } = validate(value, part, draft, lookup);
      return valid ? null : `it fails "${errors.at(-1)?.keyword}"`;
    },
  };
}

function problemOf({ schema, json }: Question): string | null {
  try {
    const { problemWith, targets } = compile(schema);
    if (json !== undefined) return problemWith(JSON.parse(json));
    // A reference that comes back to itself at one place in the value does so for null too.
    for (const target of targets) problemWith(null, target);
    return null;
  } catch (error) {
    return error instanceof RangeError ? "its references go round in a circle, or too deep" : messageOf(error);
  }
}

const CALL = new Script("work()");
const context = createContext();

/** Only a script's timeout can stop a regular expression that is running. */
export function verdictWithin(timeoutMs: number, question: Question): Verdict {
  context.work = () => problemOf(question);
  try {
    return { problem: CALL.runInContext(context, { timeout: timeoutMs }) };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ERR_SCRIPT_EXECUTION_TIMEOUT") return "timeout";
    throw error;
  }
}
