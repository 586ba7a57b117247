// Tables often hold a list or an object as text.
import { z } from "zod";
import { messageOf } from "../../common/errors.js";
import { parseJsonValue } from "../../common/rows/json-value.js";
import { parsePythonValue } from "../../common/rows/python-value.js";

export interface Unpacked {
  /** The list or object, or else what was given. */
  readonly value: unknown;
  /** Set for text that begins as one does and cannot be read. */
  readonly problem?: string;
}

/** Reads text that holds a list or an object, as JSON or as Python prints it. */
export function unpack(value: unknown): Unpacked {
  if (typeof value !== "string" || !/^\s*(?:[[{]|\(['"{)]|array\()/.test(value)) return { value };
  try {
    return { value: parseJsonValue(value) };
  } catch {
    try {
      return { value: parsePythonValue(value) };
    } catch (error) {
      return { value, problem: `is text that cannot be read as JSON or as a Python value: ${messageOf(error)}` };
    }
  }
}

/** Also accepts the value as JSON text, or as Python prints it. Other text reaches the schema as it is. */
export const stored = <T>(schema: z.ZodType<T>): z.ZodType<T> =>
  z.preprocess((given, context) => {
    const { value, problem } = unpack(given);
    if (problem && !schema.safeParse(given).success) context.addIssue(problem);
    return value;
  }, schema);
