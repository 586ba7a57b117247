import { z } from "zod";
import { isRecord } from "../../../common/json.js";
import { unpack } from "../../task/stored.js";
import { ColumnError, type Columns, required } from "../format.js";
import { columnsOf, PLACEHOLDER } from "./mapping.js";

export interface Question {
  readonly prompt: string;
  readonly system: string | null;
  /** What the row itself gave, which a change of template leaves alone. */
  readonly parts: readonly string[];
}

const textParts = z.array(z.object({ type: z.literal("text"), text: z.string() }));
const contentSchema = z.union([z.string(), textParts.transform((parts) => parts.map(({ text }) => text).join(""))]);
const message = (role: string): z.ZodType<string> =>
  z.object({ role: z.literal(role), content: contentSchema }).transform(({ content }) => content);
const messagesSchema = z.union([z.tuple([message("user")]), z.tuple([message("system"), message("user")])]);

function textOf(value: unknown, column: string): string {
  if (typeof value === "string" || typeof value === "number") return String(value);
  throw new ColumnError(column, "must be text; a dotted path can name an item or a field inside it");
}

/** The column holds text, or chat messages. */
export function questionIn(row: Columns, column: string): Question {
  const given = required(row, column, "--prompt-column");
  const { value, problem } = unpack(given);
  if (problem && /^\s*\[\s*\{\s*["'](?:role|content)["']/.test(String(given))) throw new ColumnError(column, problem);
  if (!Array.isArray(value) || !value.some((item) => isRecord(item) && "role" in item)) {
    const prompt = textOf(given, column);
    return { prompt, system: null, parts: [prompt] };
  }
  const { data: parts } = messagesSchema.safeParse(value);
  if (!parts) throw new ColumnError(column, "must be one user message of text, after at most one system message");
  const [first, second] = parts;
  return { prompt: second ?? first, system: second === undefined ? null : first, parts };
}

/** A value is put in as it is, even if it holds braces. */
export function filledIn(row: Columns, template: string): Question {
  const cell = (column: string): string => textOf(required(row, column, "--prompt-template"), column);
  const prompt = template.replace(PLACEHOLDER, (_, column: string) => cell(column));
  return { prompt, system: null, parts: [...new Set(columnsOf(template))].sort().map(cell) };
}
