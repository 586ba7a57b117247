import { InputError, messageOf } from "../../src/shared/errors.js";
import { isRecord, jsonMembers, tryParseJson } from "../../src/shared/json.js";
import { readTextFile } from "../../src/shared/text-file.js";

export interface Row {
  readonly line: number;
  /** `error` is set when the line is not JSON. */
  readonly value?: unknown;
  readonly error?: string;
}

function parseRow(text: string, line: number): Row {
  try {
    return { line, value: JSON.parse(text) };
  } catch (error) {
    return { line, error: `not valid JSON: ${messageOf(error)}` };
  }
}

function arrayRows(text: string): Row[] {
  let line = 1;
  let counted = 0;
  return Array.from(jsonMembers(text), (member) => {
    line += text.slice(counted, member.offset).split("\n").length - 1;
    counted = member.offset;
    return parseRow(member.text, line);
  });
}

/** Reads one JSON value a line, a JSON array, or a single object. */
export async function readRows(path: string): Promise<Row[]> {
  const text = await readTextFile(path);
  const whole = tryParseJson(text);
  if (Array.isArray(whole)) return arrayRows(text);
  if (isRecord(whole)) return [{ line: text.slice(0, text.indexOf("{")).split("\n").length, value: whole }];
  if (/^\s*\[/.test(text)) throw new InputError(`${path}: ${parseRow(text, 1).error}`);
  // Trimming also removes the byte order marks of files that were joined together.
  return text.split("\n").flatMap((line, at) => (line.trim() ? [parseRow(line.trim(), at + 1)] : []));
}
