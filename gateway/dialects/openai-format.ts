// How OpenAI's two APIs ask for a reply in JSON.
import { z } from "zod";
import { isRecord } from "../../common/json.js";
import type { OutputFormat } from "../turn/types.js";
import { byType } from "./lowering.js";
import type { Json } from "./wire.js";

/** Not copied, so that it is shown as it was sent. */
export const jsonSchema = z.custom<Json>(isRecord, "must be a JSON Schema, as an object");

const described = z.object({
  name: z.string().nullish(),
  description: z.string().nullish(),
  schema: jsonSchema.nullish(),
});
const plain = z.object({ type: z.enum(["text", "json_object"]) });
const onlyJson = (): string => "use text, json_object or json_schema";

/** Of Responses. */
export const textFormatSchema = byType([plain, described.extend({ type: z.literal("json_schema") })], onlyJson);

/** Of Chat Completions, which nests the schema. */
export const responseFormatSchema = byType(
  [plain, z.object({ type: z.literal("json_schema"), json_schema: described })],
  onlyJson,
).transform((format) => ("json_schema" in format ? { type: format.type, ...format.json_schema } : format));

export function outputFormatOf(format: z.output<typeof textFormatSchema> | null | undefined): OutputFormat | undefined {
  if (!format || format.type === "text") return undefined;
  const { schema, name, description } = format.type === "json_schema" ? format : described.parse({});
  return { schema: schema ?? { type: "object" }, name: name ?? undefined, description: description ?? undefined };
}
