// What OpenAI's two APIs have in common about tools.
import { z } from "zod";
import { tryParseObject } from "../../common/json.js";
import type { CallParts, Lowering } from "./lowering.js";
import type { Json } from "./wire.js";

export const grammarSchema = z.object({ syntax: z.string().optional(), definition: z.string().optional() });

/** A custom tool takes free text, which the model writes as the one argument of a function. */
export function customParameters(grammar: z.output<typeof grammarSchema> | null | undefined, lowering: Lowering): Json {
  const { syntax, definition } = grammar ?? {};
  // The grammar is shown, and not enforced.
  if (definition) lowering.ignore("tools[].format");
  const description = definition ? `Text in this ${syntax} grammar:\n${definition}` : "Free text.";
  return { type: "object", properties: { input: { type: "string", description } }, required: ["input"] };
}

export const customArguments = (input: string): string => JSON.stringify({ input });

/** Arguments of another shape go to the tool as they are, and the model reads what it makes of them. */
export function customInput(text: string): string {
  const { input } = tryParseObject(text) ?? {};
  return typeof input === "string" ? input : text;
}

export type Choice = Pick<CallParts, "toolChoice" | "allowedTools">;

/** `tool_choice` is one of three words, or an object of the API's own. */
export function toolChoiceSchema(object: z.ZodType<Choice>): z.ZodType<Choice> {
  const word = z.enum(["auto", "none", "required"]).transform((toolChoice): Choice => ({ toolChoice }));
  // A union would hide why the object was refused.
  return z
    .unknown()
    .optional()
    .transform((value, context) => {
      const parsed = (typeof (value ?? "") === "string" ? word : object).safeParse(value ?? "auto");
      for (const { path, message } of parsed.error?.issues ?? []) context.addIssue({ code: "custom", path, message });
      return parsed.data ?? z.NEVER;
    });
}
