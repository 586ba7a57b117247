import { quoted } from "../../../common/escape.js";
import { afterHashes, lastBox } from "../../graders/kinds/answer/marks.js";
import { compilePattern } from "../../graders/kinds/answer/patterns.js";
import { expectedProblem, expectedSchema } from "../../graders/kinds/answer.js";
import { unpack } from "../../task/stored.js";
import { ColumnError, type Columns, required } from "../format.js";
import type { Mapping } from "./mapping.js";

/** Only a list of quoted texts is taken for several answers. `[0, 1]` may be an interval, so it stays one. */
function answersIn(row: Columns, column: string): string[] {
  const given = required(row, column, "--answer-column");
  const { value } = unpack(given);
  const isList = Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === "string");
  const { data, error } = expectedSchema.safeParse(isList ? value : given);
  if (!data) throw new ColumnError(column, error.issues[0]?.message ?? error.message);
  return data;
}

/** A task's grader and solution. With no rule given, answers must be numbers: how to compare text is not guessed. */
export function gradingOf(row: Columns, column: string, mapping: Mapping, delimiter: string | undefined): object {
  const { answer_match: rule, answer_extract: extract } = mapping;
  const match = rule ?? "numeric";
  // A table's 18.0 is another file's 18.
  const answers = answersIn(row, column).map((text) =>
    match === "numeric" ? text.trim().replace(/^(-?\d+)\.0$/, "$1") : text,
  );
  const expected = answers.map((text) => (match === "pattern" ? text : (lastBox(text) ?? afterHashes(text) ?? text)));
  const [own = ""] = answers;
  if (!rule && delimiter === ";" && /^-?[1-9]\d{0,2}[.,]\d{3}$/.test(own))
    throw new ColumnError(
      column,
      `${own} is ambiguous in a file with semicolons; --answer-match numeric takes . as the decimal point and , for thousands`,
    );
  for (const text of expected) {
    const problem = expectedProblem(text, match);
    const advice = rule
      ? ""
      : "; write decimals with a point, compare formulas with --answer-match math, or text with --answer-match exact";
    if (problem) throw new ColumnError(column, problem + advice);
  }
  const ignoreCase = mapping.answer_ignore_case;
  const isReply = match !== "pattern" && (!extract || compilePattern(extract, ignoreCase ? "im" : "m").test(own));
  return {
    grader: { kind: "answer", expected, match, extract, tolerance: mapping.answer_tolerance, ignore_case: ignoreCase },
    solution: isReply ? `printf '%s\\n' ${quoted(own)}` : null,
  };
}
