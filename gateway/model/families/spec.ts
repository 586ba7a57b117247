// The format of a family's file: Hugging Face's `response_template`, with further keys. docs/families.md explains each.
import { z } from "zod";
import { messageOf } from "../../../common/errors.js";
import { isRecord } from "../../../common/json.js";
import { Pattern } from "./pattern.js";

/** One value, or a list of them. Unlike a union, it reports what is wrong inside. */
const oneOrMore = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z.unknown().transform((value, context) => {
    const parsed = (Array.isArray(value) ? z.array(item).min(1) : item.transform((one) => [one])).safeParse(value);
    for (const { path, message } of parsed.error?.issues ?? []) context.addIssue({ code: "custom", path, message });
    return parsed.data ?? z.NEVER;
  });

const text = z.string().min(1);
/** To YAML, a marker such as [THINK] with no quotes is a list, and would be read as the bare word. */
const texts = z
  .unknown()
  .superRefine((value, context) => {
    if (Array.isArray(value) && /^\/?[A-Z_]+$/.test(value.join()))
      context.addIssue(`write "[${value}]" in quotes, or else the word without brackets`);
  })
  .pipe(oneOrMore(text));

const patternWith = (...groups: string[]): z.ZodType<string> =>
  text.superRefine((source, context) => {
    try {
      const named = new Pattern(source).groups;
      for (const group of groups) if (!named.includes(group)) context.addIssue(`needs a group (?P<${group}>…)`);
    } catch (error) {
      context.addIssue(`not a usable pattern: ${messageOf(error)}`);
    }
  });
const pattern = patternWith();

export const CONTENT_KINDS = [
  "text",
  "int",
  "float",
  "bool",
  "json",
  "xml-inline",
  "kv-lines",
  "python-call-list",
] as const;
export type ContentKind = (typeof CONTENT_KINDS)[number];

const contentArgsSchema = z.strictObject({
  strip: z.boolean().optional(),
  unquoted_keys: z.boolean().optional(),
  string_delims: z.array(z.tuple([text, text])).optional(),
  allow_non_json: z.boolean().optional(),
  python_literals: z.boolean().optional(),
  raw_strings: z.boolean().optional(),
  tag_pattern: patternWith("key").optional(),
  slip_pattern: pattern.optional(),
  strict: z.boolean().optional(),
  merge_duplicates: z.boolean().optional(),
  line_sep: text.optional(),
  kv_sep: text.optional(),
  get value_parser() {
    return valueParserSchema.nullish();
  },
  get value_parser_by() {
    return z.strictObject({ group: text, parsers: z.record(z.string(), valueParserSchema) }).nullish();
  },
});
export type ContentArgs = z.infer<typeof contentArgsSchema>;

const valueParserSchema = z.strictObject({
  name: z.enum(CONTENT_KINDS).default("text"),
  args: contentArgsSchema.optional(),
});

const region = {
  open: texts.optional(),
  open_pattern: pattern.optional(),
  close: texts.optional(),
  close_pattern: pattern.optional(),
  at_start: z.boolean().optional(),
  content: z.enum(CONTENT_KINDS).default("text"),
  content_args: contentArgsSchema.default({}),
  repeats: z.boolean().optional(),
  optional: z.boolean().optional(),
};
const textFieldSchema = z.strictObject({ ...region, join: z.string().nullish() });
export type TextField = z.infer<typeof textFieldSchema>;

const callFieldSchema = z.strictObject({
  ...region,
  body_pattern: patternWith("content").optional(),
  ignore: texts.optional(),
  arguments_key: texts.optional(),
  transform: z.json().optional(),
  transform_each: z.boolean().optional(),
});
export type CallField = z.infer<typeof callFieldSchema>;

export const PLACEHOLDER = /^\{(\w+(?:\.\w+)*)\}$/;

function stringsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return Array.isArray(value) || isRecord(value) ? Object.values(value).flatMap(stringsIn) : [];
}

export const hasOpener = (field: TextField | CallField): boolean => Boolean(field.open ?? field.open_pattern);

function checkField(field: TextField & CallField, context: z.RefinementCtx): void {
  const refuse = (key: string, message: string): void => context.addIssue({ code: "custom", path: [key], message });
  for (const key of ["open", "close"] as const)
    if (field[key] && field[`${key}_pattern`]) refuse(key, `cannot stand beside ${key}_pattern`);
  if (field.content === "xml-inline" && !field.content_args.tag_pattern) refuse("content_args", "needs a tag_pattern");
  if (field.transform_each && !field.transform) refuse("transform_each", "needs a transform");
  for (const each of stringsIn(field.transform))
    if (/\{[\w.]+\}/.test(each) && !PLACEHOLDER.test(each))
      refuse("transform", `${each} mixes a placeholder with text`);
}

/** Any other kind gives one value, which no call is. */
const holdsCall = ({ content, transform }: CallField): boolean =>
  transform !== undefined || !["text", "int", "float", "bool"].includes(content);

const NEEDS_KIND = { path: ["content"], message: "must be json, xml-inline, kv-lines or python-call-list" };
const NEEDS_OPENER = { message: "needs open or open_pattern" };
const reasoningSchema = oneOrMore(textFieldSchema.superRefine(checkField).refine(hasOpener, NEEDS_OPENER)).optional();
const conditionSchema = z.strictObject({ has: texts.optional(), lacks: texts.optional() });
export type Condition = z.infer<typeof conditionSchema>;

export const specSchema = z.strictObject({
  version: z.literal(1).optional(),
  defaults: z.record(z.string(), z.unknown()).optional(),
  start_anchor: texts.optional(),
  start_anchor_pattern: pattern.optional(),
  fields: z.strictObject(
    {
      reasoning_content: reasoningSchema,
      reasoning: reasoningSchema,
      thinking: reasoningSchema,
      content: oneOrMore(textFieldSchema.superRefine(checkField)).optional(),
      tool_calls: oneOrMore(
        callFieldSchema.superRefine(checkField).refine(hasOpener, NEEDS_OPENER).refine(holdsCall, NEEDS_KIND),
      ).optional(),
    },
    {
      error: (issue) =>
        issue.code === "unrecognized_keys"
          ? `a reply has no place for ${issue.keys.join(", ")}, only for reasoning_content, content and tool_calls`
          : undefined,
    },
  ),
  detect: oneOrMore(conditionSchema).optional(),
  stop_tokens: texts.optional(),
  turn_closers: texts.optional(),
  reasoning_close: z.string().optional(),
  starts_with_newline: z.boolean().optional(),
  single_call: z.boolean().optional(),
  forced: oneOrMore(conditionSchema.extend({ after: text.optional(), required: text, named: text })).optional(),
  written_calls: z.strictObject({ each: text, join: z.string().default(""), all: text.default("{calls}") }).optional(),
  call_ids: z.strictObject({ pattern, otherwise: text, enforced: z.boolean().optional() }).optional(),
});
export type Spec = z.infer<typeof specSchema>;
