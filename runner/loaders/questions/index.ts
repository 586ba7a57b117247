// Question-and-answer rows: GSM8K's, verl's, and any that the user's mapping describes.
import { digestOf } from "../../../common/digest.js";
import { isRecord } from "../../../common/json.js";
import { taskIdSchema } from "../../task/fields.js";
import { unpack } from "../../task/stored.js";
import { ColumnError, type Columns, required, valueAt } from "../format.js";
import { isImageColumn } from "../images.js";
import { gradingOf } from "./expected.js";
import type { Mapping } from "./mapping.js";
import { filledIn, type Question, questionIn } from "./prompt.js";

const GROUND_TRUTH = "reward_model.ground_truth";
const VERL_EXTRAS = ["videos", "audios", "extra_info.tools_kwargs", "extra_info.interaction_kwargs", "rollcage_task"];
/** Columns that are surely no further part of the question. */
const NOT_ASKED =
  /^(?:question|answer|(?:\w+_)?id|index|idx|solution|explanation|rationale|source|url|split|year|level|difficulty|subject|topic|category|type|tags|notes?|remarks?|comments?|metadata)$/;

const has = (row: Columns, column: string): boolean => valueAt(row, column) !== undefined;
const isVerl = (row: Columns): boolean => has(row, "prompt") && has(row, GROUND_TRUTH);

function holdsAnything(given: unknown): boolean {
  const { value } = unpack(given);
  return Array.isArray(value) || isRecord(value) ? Object.values(value).some(holdsAnything) : Boolean(value);
}

/** Other columns may be part of the question, as choices and passages are, so such rows need a mapping. */
export function isQuestion(row: Columns, mapping: Mapping): boolean {
  if ((mapping.prompt_column ?? mapping.prompt_template ?? mapping.answer_column) !== undefined) return true;
  if (isVerl(row)) return true;
  const names = Object.keys(row).map((name) => name.toLowerCase());
  if (!names.includes("question") || !names.includes("answer")) return false;
  const answer = valueAt(row, "answer");
  const isKnown = (name: string): boolean =>
    NOT_ASKED.test(name) || isImageColumn(row, name) || name === mapping.id_column?.toLowerCase();
  return (typeof answer === "string" && answer.includes("####")) || names.every(isKnown);
}

function questionOf(row: Columns, { prompt_template: template, prompt_column: column }: Mapping): Question {
  if (template !== undefined) return filledIn(row, template);
  const isPrompt = isVerl(row) || (has(row, "prompt") && !has(row, "question"));
  return questionIn(row, column ?? (isPrompt ? "prompt" : "question"));
}

export interface QuestionId {
  readonly id: string;
  /** It comes from the question's text, so a question that is repeated repeats it. */
  readonly isDerived: boolean;
}

export function questionId(row: Columns, mapping: Mapping): QuestionId {
  const { id_column: column } = mapping;
  const given = column === undefined ? valueAt(row, "id") : required(row, column, "--id-column");
  if (given === undefined) return { id: `q-${digestOf(questionOf(row, mapping).parts).slice(0, 16)}`, isDerived: true };
  const { data: id } = taskIdSchema.safeParse(given);
  if (id === undefined) throw new ColumnError(column ?? "id", "must be a string or a whole number");
  return { id, isDerived: false };
}

function checkVerlRow(row: Columns): void {
  const extra = VERL_EXTRAS.find((column) => holdsAnything(valueAt(row, column)));
  if (extra) throw new ColumnError(extra, `cannot be honoured in a row that is graded by ${GROUND_TRUTH}`);
  if ((valueAt(row, "reward_model.style") ?? "rule") !== "rule")
    throw new ColumnError("reward_model.style", "must be rule, since no reward model is run");
}

/** Gives the row in our own form. Throws a `ColumnError`. */
export function convertQuestion(row: Columns, mapping: Mapping, delimiter: string | undefined): unknown {
  const column = mapping.answer_column ?? (isVerl(row) ? GROUND_TRUTH : "answer");
  if (column === GROUND_TRUTH) checkVerlRow(row);
  const { prompt, system } = questionOf(row, mapping);
  return { id: questionId(row, mapping).id, prompt, system, ...gradingOf(row, column, mapping, delimiter) };
}
