// JSON Schema, by a validator that neither fetches nor generates code.
// A timeout can end this at any instruction, so it uses nothing that keeps state between calls, as zod does.
import { createContext, Script } from "node:vm";
import { dereference, type Schema, type SchemaDraft, validate } from "@cfworker/json-schema";
import { messageOf } from "../../../common/errors.js";
import { isRecord } from "../../../common/json.js";
import { asUnicodePattern, KEYWORDS } from "./keywords.js";

/** With no `json`, it is about the schema itself. */
export interface Question {
  readonly schema: unknown;
  readonly json?: string;
}

/** The fault in words, or null for none. */
export type Verdict = { readonly problem: string | null } | "timeout";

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
    for (const [keyword, value] of Object.entries(part)) {
      const rule = KEYWORDS.get(keyword);
      const place = `${path}/${keyword}`;
      if (rule && !rule.takes(value)) throw new Error(`${place} must be ${rule.what}`);
      const isMany = rule?.holds === "named" || (rule?.holds && Array.isArray(value));
      if (isMany) for (const [key, one] of Object.entries(value as object)) visit(one, `${place}/${key}`);
      else if (rule?.holds) visit(value, place);
    }
    if (typeof part.pattern === "string") part.pattern = asUnicodePattern(part.pattern);
    if (isRecord(part.patternProperties))
      part.patternProperties = Object.fromEntries(
        Object.entries(part.patternProperties).map(([key, value]) => [asUnicodePattern(key), value]),
      );
    if (typeof part.$ref !== "string") return;
    const target = lookup[(part as Schema).__absolute_ref__ ?? part.$ref];
    if (target === undefined) throw new Error(`${path}/$ref: there is nothing at ${part.$ref}`);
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
