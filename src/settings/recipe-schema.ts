// The JSON Schema that editors check recipes with. `npm run schema` writes it to configs/recipe.schema.json.
import { z } from "zod";
import { defaultOf, type Setting } from "../../common/setting.js";
import { ALL_SETTINGS, COMMANDS } from "./commands.js";

type Schema = z.core.JSONSchema.JSONSchema;

/** YAML reads a name such as 7 as a number, and recipes take that for text. */
const asWritten = (schema: Schema): Schema[] =>
  schema.type === "string" && !schema.enum && !schema.format ? [schema, { type: "number" }] : [schema];

function propertyOf(key: string, setting: Setting): Schema {
  const { schema, help } = setting;
  const { $schema: _, default: _parsed, ...value } = z.toJSONSchema(schema, { io: "input" });
  const one = asWritten(value.type === "array" ? (value.items as Schema) : value);
  const many: Schema[] = value.type === "array" ? [{ type: "array", items: { anyOf: one } }] : [];
  const fallback = defaultOf(setting);
  const commands = Object.entries(COMMANDS).flatMap(([name, settings]) =>
    key in settings && name !== "sidecar" ? name : [],
  );
  return {
    description: `${help}. For ${commands.join(", ")}.`,
    ...(fallback !== undefined && { default: fallback }),
    anyOf: [...one, ...many, { type: "null" }],
  };
}

export function recipeSchema(): object {
  const properties = Object.entries(ALL_SETTINGS).map(([key, setting]) => [key, propertyOf(key, setting)] as const);
  // As patterns, so that an editor accepts both spellings and suggests one.
  const withDashes = Object.keys(ALL_SETTINGS)
    .filter((key) => key.includes("_"))
    .map((key) => [`^${key.replaceAll("_", "-")}$`, { $ref: `#/properties/${key}` }] as const);
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "A Rollcage recipe",
    type: ["object", "null"],
    properties: Object.fromEntries(properties),
    patternProperties: Object.fromEntries(withDashes),
    additionalProperties: false,
  };
}
