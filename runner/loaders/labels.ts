// What a row of another format says about its task, as that task's `metadata`. Exports carry it, so it never holds an answer.
import { inexactNumberIn, isRecord } from "../../common/json.js";
import { unpack } from "../task/stored.js";
import type { Task } from "../task/task.js";
import type { Columns } from "./format.js";

/** The columns by which public collections sort their tasks. */
const LABELS = new Set(
  `level difficulty subject subfield domain category topic type tags year contest
  source data_source dataset subset split ability lang language repo repo_name version bug_type failure_symptoms`.split(
    /\s+/,
  ),
);
/** Other tools keep what they grade by in a column named `metadata`. */
const FOR_GRADING = /answer|solution|truth|gold|expect|target|label|result|output|reference|patch|test|rubric|correct/i;
const PRIVATE = /secret|password|(^|[^a-z])(gt|ref|final|flag|key|apikey|token)([^a-z]|$)/i;
const LONGEST_LABEL = 200;

const isPlain = (value: unknown): boolean =>
  typeof value === "string"
    ? value !== "" && value.length <= LONGEST_LABEL
    : (typeof value === "number" && !inexactNumberIn(value)) || typeof value === "boolean";
const isLabel = (value: unknown): boolean => (Array.isArray(value) ? value.every(isPlain) : isPlain(value));

/** The row's labels, and the short values in its own `metadata`, but for the column that has the answer. */
export function withLabels<T extends Pick<Task, "metadata">>(task: T, row: Columns, answerColumn = ""): T {
  const answer = answerColumn.toLowerCase();
  const found = Object.entries(row).flatMap(([column, cell]): [string, unknown][] => {
    const name = column.toLowerCase();
    if (name === answer) return [];
    if (LABELS.has(name)) return [[name, name === "tags" ? unpack(cell).value : cell]];
    const own = name === "metadata" ? unpack(cell).value : name.startsWith("metadata.") && { [column.slice(9)]: cell };
    const isGraded = (key: string): boolean =>
      FOR_GRADING.test(key) || PRIVATE.test(key) || `metadata.${key.toLowerCase()}` === answer;
    return isRecord(own) ? Object.entries(own).filter(([key]) => !isGraded(key)) : [];
  });
  const labels = found.filter(([, value]) => isLabel(value));
  const inner = isRecord(task.metadata) ? task.metadata : {};
  return labels.length > 0 ? { ...task, metadata: { ...inner, ...Object.fromEntries(labels) } } : task;
}
