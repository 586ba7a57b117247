import { z } from "zod";
import { type Content, contentSchema, contentText, textContentSchema } from "../../task/content.js";
import { messagesSchema, type Prompted } from "../../task/prompt.js";
import { ColumnError, type Columns, messagesIn, required } from "../format.js";
import { columnsOf, PLACEHOLDER } from "./mapping.js";

export interface Question extends Prompted {
  /** What the row itself gave, which a change of template leaves alone. */
  readonly parts: readonly unknown[];
}

const message = (role: string, schema: z.ZodType<Content>): z.ZodType<Content> =>
  z.object({ role: z.literal(role), content: schema }).transform(({ content }) => content);
const [user, system] = [message("user", contentSchema), message("system", textContentSchema)];
/** Such a list is the same question as its text is, with the same id. */
const oneQuestionSchema = z.union([z.tuple([user]), z.tuple([system, user])]);

function textOf(value: unknown, column: string): string {
  if (typeof value === "string" || typeof value === "number") return String(value);
  throw new ColumnError(column, "must be text; a dotted path can name an item or a field inside it");
}

/** The column holds text, or chat messages. */
export function questionIn(row: Columns, column: string): Question {
  const given = required(row, column, "--prompt-column");
  const listed = messagesIn(given, column);
  if (!listed) {
    const prompt = textOf(given, column);
    return { prompt, system: null, parts: [prompt] };
  }
  const { data: parts } = oneQuestionSchema.safeParse(listed);
  if (!parts) {
    const { data: prompt, error } = messagesSchema.safeParse(listed);
    if (error)
      throw new z.ZodError(error.issues.map((issue) => ({ ...issue, path: [...column.split("."), ...issue.path] })));
    return { prompt, system: null, parts: prompt };
  }
  const [first, second] = parts;
  return { prompt: second ?? first, system: second === undefined ? null : contentText(first), parts };
}

/** A value is put in as it is, even if it holds braces. */
export function filledIn(row: Columns, template: string): Question {
  const cell = (column: string): string => textOf(required(row, column, "--prompt-template"), column);
  const prompt = template.replace(PLACEHOLDER, (_, column: string) => cell(column));
  return { prompt, system: null, parts: [...new Set(columnsOf(template))].sort().map(cell) };
}
