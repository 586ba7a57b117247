// How a Gemini request asks for a reply in JSON, or for one word of a list.
import type { OutputFormat } from "../../turn/types.js";
import { invalid, type Lowering } from "../lowering.js";
import { replySchema } from "./json-schema.js";
import type { GenerationConfig } from "./schema.js";

/** A request that takes text among other things gets only the text. */
export function checkModalities({ responseModalities: asked }: GenerationConfig, lowering: Lowering): void {
  const others = asked?.filter((modality) => !/^(text|modality_unspecified)$/i.test(modality)) ?? [];
  if (others.length === 0) return;
  if (others.length === asked?.length)
    throw invalid("generationConfig.responseModalities: it must have TEXT, since the model writes only text");
  lowering.ignore("generationConfig.responseModalities");
}

export function outputFormatOf(config: GenerationConfig): OutputFormat | undefined {
  const text = config.responseFormat.findLast((format) => format.text)?.text;
  const schema =
    text?.schema ?? config.responseJsonSchema ?? (config.responseSchema && replySchema(config.responseSchema));
  const mimeType = text?.mimeType ?? config.responseMimeType ?? (schema ? "application/json" : "text/plain");
  // `responseFormat` also takes the type as a constant, such as APPLICATION_JSON.
  switch (mimeType.toLowerCase().replace("_", "/")) {
    case "application/json":
      // With no schema, any JSON will do, and a list is as usual as an object.
      return { schema: schema ?? {} };
    case "text/plain":
      if (schema) throw invalid("generationConfig.responseMimeType: a schema needs application/json or text/x.enum");
      return undefined;
    case "text/x.enum": {
      if (!Array.isArray(schema?.enum) || schema.enum.length === 0)
        throw invalid("generationConfig.responseMimeType: text/x.enum needs a schema with an enum");
      const choices = schema.enum.filter((value) => value !== null).map(String);
      return { schema: { type: "string", enum: choices }, choices };
    }
    default:
      throw invalid("generationConfig.responseMimeType: must be text/plain, application/json or text/x.enum");
  }
}
