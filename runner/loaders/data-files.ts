// Tells Harbor's task folders from a folder of data files.
import { existsSync, readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { InputError, messageOf } from "../../common/errors.js";
import { isFolder } from "../../common/files.js";

const DATA_FILE = /\.(?:parquet|(?:jsonl?|ndjson|ya?ml|[ct]sv)(?:\.gz)?)$/i;
/** Hugging Face's notes on a data set. */
const NOT_DATA = /^(?:dataset_infos?|dataset_dict|state)\.json$/;
const SPLIT = /(?<![a-z])(?:train|test|validation|valid|val|dev|eval)(?![a-z])/;
export const MAX_TASK_DEPTH = 4;

function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder).filter((name) => !/^[._]/.test(name));
  } catch (error) {
    throw new InputError(`cannot read ${folder}: ${messageOf(error)}`);
  }
}

/** Either file makes it one, so that a task which lacks the other is reported and not passed over. */
export const isTaskFolder = (path: string): boolean =>
  ["task.toml", "tests/test.sh"].some((mark) => existsSync(join(path, mark)));

const holdsTaskFolder = (folder: string, depth: number): boolean =>
  isTaskFolder(folder) ||
  (depth > 0 && isFolder(folder) && namesIn(folder).some((name) => holdsTaskFolder(join(folder, name), depth - 1)));

/** The files to read rows from, in order. Null for a task folder, a task.toml or a folder of tasks. */
export function dataFilesAt(path: string): string[] | null {
  if (!isFolder(path)) return basename(path) === "task.toml" ? null : [path];
  const names = namesIn(path).filter((name) => DATA_FILE.test(name) && !NOT_DATA.test(name));
  if (names.length === 0 || holdsTaskFolder(path, MAX_TASK_DEPTH)) return null;
  const splits = new Set(names.flatMap((name) => SPLIT.exec(name.toLowerCase())?.[0] ?? []));
  if (splits.size > 1)
    throw new InputError(
      `${path} mixes the splits ${[...splits].sort().join(" and ")}; name one file, or a folder that holds one split`,
    );
  return names.sort(new Intl.Collator("en", { numeric: true }).compare).map((name) => join(path, name));
}
