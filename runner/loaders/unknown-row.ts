import { isRecord } from "../../common/json.js";
import { type Columns, columnList, valueAt } from "./format.js";
import type { Mapping } from "./questions/mapping.js";
import { hasOwnGrader } from "./questions/own-grader.js";

/** Each format's own columns. The first is the one that tells it from the others. */
const LIKENESSES: readonly (readonly [string, readonly [string, ...string[]]])[] = [
  ["a HumanEvalPack row", ["entry_point", "task_id", "prompt", "buggy_solution", "canonical_solution", "test"]],
  ["an R2E-Gym row", ["commit_hash", "docker_image", "problem_statement", "expected_output_json"]],
  ["a SWE-bench row", ["instance_id", "problem_statement", "FAIL_TO_PASS", "PASS_TO_PASS"]],
  ["a NeMo Gym row", ["agent_ref", "responses_create_params"]],
  ["a verl row", ["data_source", "prompt", "reward_model.ground_truth"]],
  ["a verl row", ["reward_model", "prompt", "reward_model.ground_truth"]],
  ["a uni-agent row", ["extra_info", "prompt", "extra_info.tools_kwargs"]],
];

const MAPPING = "For a question and its answer, --prompt-column and --answer-column name the columns";

/** Says what a row that fits no format probably lacks. */
export function describeUnknownRow(row: Columns, mapping: Mapping): string {
  const lacks = (column: string): boolean => valueAt(row, column) === undefined;
  if (!lacks("rollcage_task")) return "rollcage_task: this is a trainer's row; --tasks takes the tasks that it names";
  for (const [name, columns] of LIKENESSES) {
    const missing = columns.filter(lacks);
    if (!lacks(columns[0]) && missing.length > 0)
      return `a row with ${columnList(row)} looks like ${name}, but lacks ${missing.join(", ")}. ${MAPPING}`;
  }
  const asked = (hasOwnGrader(mapping) ? ["question", "prompt", "problem"] : ["question"]).find((name) => !lacks(name));
  if (asked && (hasOwnGrader(mapping) || !lacks("answer")))
    return `a row with ${columnList(row)} may have more to its question than one column. Give --prompt-column ${asked} if it has not, or else a --prompt-template`;
  if (!lacks("prompt") && !lacks("answer"))
    return `a row with ${columnList(row)} fits no format. As a task of our own, it needs grader: {kind: answer, expected: ..., match: ...} in place of answer. ${MAPPING}`;
  const values = Object.values(row);
  const isTable = values.every(isRecord) || values.some((value) => Array.isArray(value) && isRecord(value[0]));
  const advice = isTable
    ? "If it holds many rows, save them as a list or one a line, as to_json(orient='records') does"
    : "A task of our own needs id, prompt and grader";
  return `a row with ${columnList(row)} fits no format. ${advice}. ${MAPPING}`;
}
