// Our own fields, where a row of another format has them. Each is honoured or refused, and so is any that we add later.
import { isRecord } from "../../common/json.js";
import { unpack } from "../task/stored.js";
import type { Task } from "../task/task.js";
import { ColumnError, type Columns, type TaskFormat } from "./format.js";
import { isOwnField, parseOwnFormat } from "./task-schema.js";

/** Tables have these for their own ends, and no score depends on them. */
const HARMLESS = ["id", "metadata"];

/** Tables of questions and of code have these for their own ends, and their tasks have no machine to describe. */
const EVERYDAY = ["user", "build", "install", "steps", "skills", "entry_point"];

const after = (first: string | null, second: string | null): string => [first, second].filter(Boolean).join("\n");

/** What a row can add to the task that its format makes. */
const ADDED: { readonly [Field in keyof Task]?: (made: Task[Field], given: Task[Field]) => Task[Field] } = {
  activate: after,
  agent_timeout_s: (_, given) => given,
  cache_setup: (_, given) => given,
  max_turns: (_, given) => given,
  network: (made, given) => [...new Set([...made, ...given])],
  replay_safe: (_, given) => given,
  resources: (_, given) => given,
  // The last command's status is setup's, so the format's own must not be lost.
  setup: (made, given) => after(made && `{\n${made}\n} || exit`, given),
  system: (_, given) => given,
  writable: (made, given) => [...new Set([...made, ...given])],
};

/** A sheet's header can be in capitals, and can spread a field over columns. */
const fieldOf = (column: string): string => column.toLowerCase().replace(/\..*/s, "");

/** A table gives each row the columns of all rows. An empty list of tools is a choice, and no gap. */
function isGap(field: string, cell: unknown): boolean {
  const { value } = unpack(cell);
  if (Array.isArray(value)) return value.length === 0 && field !== "tools";
  return isRecord(value) ? Object.values(value).every((each) => each === null) : value == null || value === "";
}

/** The row's columns that name one of our fields, but for those that its format `reads`. */
export function ownColumnsOf(row: Columns, reads: readonly string[] = []): string[] {
  const known = [...HARMLESS, ...reads.map(fieldOf)];
  return Object.keys(row).filter((column) => {
    const field = fieldOf(column);
    return isOwnField(field) && !known.includes(field) && !isGap(field, row[column]);
  });
}

/** Throws a `ColumnError` or a `ZodError`. With `isCell`, the row's numbers and switches are text too. */
export function withOwnFields(
  task: Task,
  row: Columns,
  { reads, takesOwnFields }: Pick<TaskFormat, "reads" | "takesOwnFields">,
  isCell = false,
): Task {
  const ours = ownColumnsOf(row, [...(reads ?? []), ...(takesOwnFields ? [] : EVERYDAY)]);
  if (ours.length === 0) return task;
  const refused = ours.find((column) => !(takesOwnFields && Object.hasOwn(ADDED, fieldOf(column))));
  if (refused)
    throw new ColumnError(
      refused,
      "is read only in a task of Rollcage's own form, and this row has another. If it means something else, rename it",
    );
  const { id, prompt, grader } = task;
  const given = parseOwnFormat(
    { id, prompt, grader, ...Object.fromEntries(ours.map((column) => [column, row[column]])) },
    isCell,
  );
  const added = ours.map((column) => {
    const field = fieldOf(column) as keyof Task;
    const add = ADDED[field] as (made: unknown, given: unknown) => unknown;
    return [field, add(task[field], given[field])];
  });
  return { ...task, ...Object.fromEntries(added) };
}
