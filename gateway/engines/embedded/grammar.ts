// node-llama-cpp builds grammars from its own dialect of JSON Schema, and reads what it does not know as null.
import type { GbnfJsonSchema, Llama, LlamaGrammar } from "node-llama-cpp";
import { messageOf } from "../../../common/errors.js";
import { isRecord } from "../../../common/json.js";
import { NoEngineFault } from "../engine.js";

type Schema = Readonly<Record<string, unknown>>;

const FORMATS: readonly unknown[] = ["date", "time", "date-time"];
const ANY = { $ref: "#/$defs/any" };
const ANY_VALUE = {
  oneOf: [
    { type: ["string", "number", "boolean", "null"] },
    { type: "array", items: ANY },
    { type: "object", additionalProperties: ANY },
  ],
};
/** A grammar spells a bound out, on the gateway's thread. Beyond this, only the check of the answer holds it. */
const MAX_BOUND = 200;

const isScalar = (value: unknown): boolean => value === null || typeof value !== "object";

function bounds(schema: Schema, ...names: string[]): object {
  return Object.fromEntries(names.flatMap((name) => (Number(schema[name]) <= MAX_BOUND ? [[name, schema[name]]] : [])));
}

function resolve(root: Schema, reference: string): unknown {
  const steps = decodeURIComponent(reference).split("/").slice(1);
  return steps.reduce<unknown>((at, step) => Object(at)[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** It writes every property, optional ones too. What it cannot say is left open. */
export function toGrammarSchema(root: Schema): GbnfJsonSchema {
  const $defs: Record<string, object> = { any: ANY_VALUE };
  const names = new Map<string, string>();

  function refer(reference: string): object {
    if (!names.has(reference)) {
      const name = `def${names.size}`;
      names.set(reference, name);
      $defs[name] = convert(resolve(root, reference));
    }
    return { $ref: `#/$defs/${names.get(reference)}` };
  }

  function ofType(type: unknown, schema: Schema): object {
    if (type === "string")
      return FORMATS.includes(schema.format)
        ? { type, format: schema.format }
        : { type, ...bounds(schema, "minLength", "maxLength") };
    if (type === "array") {
      const tuple = [schema.prefixItems, schema.items].find(Array.isArray);
      const items = tuple
        ? { prefixItems: tuple.map(convert), maxItems: tuple.length }
        : { items: convert(schema.items) };
      return { type, ...bounds(schema, "minItems", "maxItems"), ...items };
    }
    if (type !== "object") return { type };
    const properties = Object.entries(schema.properties ?? {}).map(([name, part]) => [name, convert(part)]);
    if (properties.length > 0 || schema.additionalProperties === false)
      return { type, properties: Object.fromEntries(properties) };
    return { type, additionalProperties: convert(schema.additionalProperties) };
  }

  function convert(schema: unknown): object {
    if (!isRecord(schema)) return ANY;
    if (typeof schema.$ref === "string") return refer(schema.$ref);
    const values = "const" in schema ? [schema.const] : schema.enum;
    if (Array.isArray(values) && values.every(isScalar)) return { enum: values };
    const options = schema.anyOf ?? schema.oneOf;
    if (Array.isArray(options) && !schema.properties) return { oneOf: options.map(convert) };
    if (Array.isArray(schema.allOf) && !schema.type) return convert(schema.allOf[0]);
    const types = [...new Set([schema.type ?? (schema.properties ? "object" : [])].flat())];
    return types.length === 0 ? ANY : { oneOf: types.map((type) => ofType(type, schema)) };
  }

  return { oneOf: [convert(root)], $defs } as GbnfJsonSchema;
}

export async function grammarFor(llama: Llama, schema: Schema): Promise<LlamaGrammar> {
  try {
    const { grammar } = await llama.createGrammarForJsonSchema(toGrammarSchema(schema) as never);
    // Its own use ends an answer with blank lines. Ours ends with the model's end of turn.
    return await llama.createGrammar({ grammar: grammar.replace(' "\\n\\n\\n\\n" [\\n]*', "") });
  } catch (error) {
    throw new NoEngineFault(`it has no grammar for this schema: ${messageOf(error)}`);
  }
}
