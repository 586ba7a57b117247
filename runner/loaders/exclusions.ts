import { z } from "zod";
import { describeIssues, InputError, messageOf } from "../../common/errors.js";
import { parseJsonValue } from "../../common/rows/json-value.js";
import { readTextFile } from "../../common/text-file.js";
import { taskIdSchema } from "../task/fields.js";

const entrySchema = z.object({ id: taskIdSchema });

function idOn(line: string, place: string): string {
  if (/^\[\s*(?:$|["{\d])/.test(line)) throw new InputError(`${place}: give one id a line, not a list`);
  if (!/^["{]/.test(line)) return line;
  try {
    const value = parseJsonValue(line);
    return typeof value === "string" ? value : entrySchema.parse(value).id;
  } catch (error) {
    const problem = error instanceof z.ZodError ? describeIssues(error) : `not valid JSON: ${messageOf(error)}`;
    throw new InputError(`${place}: ${problem}`);
  }
}

/** Each line is a JSON object with an `id`, or a plain id. */
export async function readExclusions(paths: readonly string[]): Promise<Set<string>> {
  const ids = new Set<string>();
  for (const path of paths)
    for (const [at, line] of (await readTextFile(path)).split("\n").entries())
      if (line.trim()) ids.add(idOn(line.trim(), `${path}:${at + 1}`));
  return ids;
}
