// How a Gemini request asks for a reply in JSON, or for one word of a list.
import type { OutputFormat } from "../../turn/types.js";
import { invalid, type Lowering } from "../lowering.js";
import { replySchema } from "./json-schema.js";
import type { GenerationConfig } from "./schema.js";

export function outputFormatOf(config: GenerationConfig, lowering: Lowering): OutputFormat | undefined {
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
    case "text/x.enum":
      lowering.ignore("generationConfig.responseMimeType");
      return undefined;
    default:
      throw invalid("generationConfig.responseMimeType: must be text/plain, application/json or text/x.enum");
  }
}
