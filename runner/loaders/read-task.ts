// Turns one row, from a file or from a trainer, into a task.

import { dirname } from "node:path";
import { z } from "zod";
import { digestOf } from "../../common/digest.js";
import { describeIssues } from "../../common/errors.js";
import { isRecord } from "../../common/json.js";
import type { Row } from "../../common/rows/row.js";
import { taskIdSchema } from "../task/fields.js";
import { imagesOf } from "../task/prompt.js";
import { inOrder, type Task } from "../task/task.js";
import { ColumnError, type Columns, type TaskFormat, valueAt, withoutNulls } from "./format.js";
import * as formats from "./formats.js";
import { imageColumn, questionImages, withImages } from "./images.js";
import { withLabels } from "./labels.js";
import { withOwnFields } from "./own-fields.js";
import { convertQuestion, isAsked, questionColumns, questionId } from "./questions/index.js";
import type { Mapping } from "./questions/mapping.js";
import { isOwnField, parseOwnFormat, taskSchema } from "./task-schema.js";
import { describeUnknownRow } from "./unknown-row.js";

const FORMATS = inOrder<TaskFormat>(formats);
const ID_COLUMNS = [
  ...["reward.metadata", "reward.metadata.ground_truth", "task.metadata"].map(
    (path) => `extra_info.tools_kwargs.${path}.instance_id`,
  ),
  "instance_id",
  "task_id",
  "id",
];

export interface Reading {
  /** Or what is wrong with the row. */
  readonly task: Task | string;
  /** Known for most refused rows too. */
  readonly id?: string | undefined;
  readonly isDerived?: boolean;
}

export interface PlacedReading extends Reading {
  /** The file, with its line where one is known. */
  readonly place: string;
  readonly mayHideRows?: boolean | undefined;
}

function orProblem<T>(read: () => T): T | string {
  try {
    return read();
  } catch (fault) {
    if (fault instanceof z.ZodError) return describeIssues(fault);
    if (fault instanceof ColumnError) return fault.message;
    throw fault;
  }
}

function withId(row: Columns, task: Task | string): Reading {
  if (typeof task !== "string") return { task, id: task.id };
  const named = ID_COLUMNS.map((column) => taskIdSchema.safeParse(valueAt(row, column)).data).find(Boolean);
  // R2E-Gym's rows have no id of their own.
  const { repo_name: repository, commit_hash: commit } = row;
  return { task, id: named ?? (typeof commit === "string" ? `${repository}__${commit.slice(0, 10)}` : undefined) };
}

/** pandas writes 7.0 for 7 in a column that has a gap. */
const withWholeIds = (cells: Columns, { id_column: column = "id" }: Mapping): Columns =>
  Object.fromEntries(
    Object.entries(cells).map(([name, cell]) => {
      const isId = name.toLowerCase() === column.toLowerCase() && typeof cell === "string";
      return [name, isId ? cell.trim().replace(/^(\d+)\.0$/, "$1") : cell];
    }),
  );

function readQuestion(row: Columns, mapping: Mapping, delimiter?: string, folder?: string): Reading {
  const named = orProblem(() => questionId(row, mapping));
  const converted = (): Task =>
    withOwnFields(taskSchema.parse(convertQuestion(row, mapping, delimiter)), row, { reads: questionColumns(mapping) });
  const task = orProblem(() =>
    withImages(withLabels(converted(), row, mapping.answer_column), questionImages(row), folder),
  );
  if (typeof named === "string") return { task };
  if (typeof task === "string" || !named.isDerived || imagesOf(task).length === 0) return { task, ...named };
  // Many rows ask the same of different images.
  const id = `q-${digestOf([named.id, imagesOf(task)]).slice(0, 16)}`;
  return { task: { ...task, id }, id, isDerived: true };
}

/** Images' paths are relative to the row's `file`. Without one, no file is read. */
export function readTask(
  { value, delimiter }: Pick<Row, "value" | "delimiter">,
  mapping: Mapping,
  file?: string,
): Reading {
  const folder = file === undefined ? undefined : dirname(file);
  if (!isRecord(value)) return { task: "a task must be a JSON object" };
  const isCell = delimiter !== undefined;
  const row = isCell ? withWholeIds(value, mapping) : value;
  const filled = withoutNulls(row);
  const hasGrader = valueAt(row, "grader") !== undefined || valueAt(row, "grader.kind") !== undefined;
  const format = mapping.answer_column === undefined && FORMATS.find((each) => each.recognises(filled));
  if (format) {
    const { passedOnAs: name } = format;
    if (name && isCell)
      return {
        task: `${name} goes to its server as it is, and CSV cannot tell 6 from "6"; save it as JSON or Parquet`,
      };
    const converted = (): Task =>
      withOwnFields(taskSchema.parse(format.convert(row, file)), name ? {} : row, format, isCell);
    return withId(
      row,
      orProblem(() => withImages(withLabels(converted(), row), imageColumn({}, "images"), folder)),
    );
  }
  if (!hasGrader && (isAsked(row, mapping) || isAsked(filled, mapping)))
    return readQuestion(row, mapping, delimiter, folder);
  const isOwn = hasGrader || Object.keys(filled).every(isOwnField);
  const own = (): Task => withImages(parseOwnFormat(row, isCell), imageColumn(row, "images"), folder);
  return withId(row, isOwn ? orProblem(own) : describeUnknownRow(row, mapping));
}
