// What vLLM, SGLang and llama.cpp add to a Chat Completions request, where it changes the meaning of the call.
import { z } from "zod";
import { tryParseObject } from "../../../common/json.js";
import type { OutputFormat } from "../../turn/types.js";
import { unsupported } from "../lowering.js";
import { jsonSchema } from "../openai-format.js";

const schemaOrItsText = z.preprocess(
  (value) => (typeof value === "string" ? tryParseObject(value) : value),
  jsonSchema,
);
const choices = z.array(z.string().min(1)).min(1).nullish();
const grammar = unsupported("a reply can be held only to a JSON Schema or to a list of choices", "");

export const serverFields = z.object({
  chat_template_kwargs: z.record(z.string(), z.unknown()).nullish(),
  documents: z.array(z.unknown()).nullish(),
  continue_final_message: z.boolean().nullish(),
  add_generation_prompt: z.boolean().nullish(),
  include_stop_str_in_output: z.boolean().nullish(),
  no_stop_trim: z.boolean().nullish(),

  guided_choice: choices,
  guided_json: schemaOrItsText.nullish(),
  json_schema: schemaOrItsText.nullish(),
  structured_outputs: z
    .looseObject({
      json: schemaOrItsText.nullish(),
      json_object: z.boolean().nullish(),
      choice: choices,
      grammar,
      regex: grammar,
      structural_tag: grammar,
    })
    .nullish(),

  allowed_token_ids: grammar,
  ebnf: grammar,
  grammar,
  guided_grammar: grammar,
  guided_regex: grammar,
  regex: grammar,
  structural_tag: grammar,
  chat_template: unsupported("the template is the gateway's; start it with --chat-template"),
  echo: unsupported("a reply holds only what was sampled", false),
  truncate_prompt_tokens: unsupported("a prompt is never cut; shorten the messages"),
});

export function serverOutputFormat(fields: z.output<typeof serverFields>): OutputFormat | undefined {
  const { json, json_object: isAnyObject, choice } = fields.structured_outputs ?? {};
  const listed = choice ?? fields.guided_choice;
  if (listed) return { schema: { enum: listed }, choices: listed };
  const schema = json ?? fields.guided_json ?? fields.json_schema ?? (isAnyObject ? { type: "object" } : undefined);
  return schema && { schema };
}
