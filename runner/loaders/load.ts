import { getHeapStatistics } from "node:v8";
import { InputError } from "../../common/errors.js";
import { dataFilesAt } from "../../common/rows/folder.js";
import { placeOf } from "../../common/rows/row.js";
import { readRows } from "../../common/rows/rows.js";
import type { Task, TaskCheck } from "../task/task.js";
import { type Reading, readTask } from "./formats.js";
import { readHarborTasks } from "./harbor/index.js";
import type { Mapping } from "./questions/mapping.js";
import { idOfRefusedFolder } from "./refused-folder.js";

const MAX_REPORTED = 10;
const MAX_HEAP_SHARE = 0.8;

/** What the user's settings say about rows, whether they come from a file or from a trainer. */
export interface RowRules {
  readonly mapping: Mapping;
  readonly excluded: ReadonlySet<string>;
}

export const NO_RULES: RowRules = { mapping: {}, excluded: new Set() };

type Entry = Reading & { readonly place: string };

async function* entriesAt(path: string, mapping: Mapping): AsyncGenerator<Entry> {
  const files = dataFilesAt(path);
  if (!files)
    for await (const { place, task } of readHarborTasks(path))
      yield { place, task, id: typeof task === "string" ? await idOfRefusedFolder(place) : task.id };
  const repeats = new Map<string, number>();
  for (const file of files ?? [])
    for await (const row of readRows(file)) {
      const { task, id, isDerived }: Reading = row.error ? { task: row.error } : readTask(row, mapping);
      const count = id && isDerived ? (repeats.get(id) ?? 0) + 1 : 1;
      if (id && isDerived) repeats.set(id, count);
      const own = count > 1 ? `${id}-${count}` : id;
      yield { place: placeOf(file, row), id: own, task: own && typeof task !== "string" ? { ...task, id: own } : task };
    }
}

/** Node would otherwise die with no word of the cause. */
function checkMemory(place: string): void {
  const { used_heap_size: used, heap_size_limit: limit } = getHeapStatistics();
  if (used > limit * MAX_HEAP_SHARE - 2 ** 26)
    throw new InputError(
      `${place}: the tasks so far nearly fill Node's ${Math.round(limit / 2 ** 20)} MB of memory; divide them, or raise it with NODE_OPTIONS=--max-old-space-size=MB`,
    );
}

function alsoAt(earlier: string, place: string): string {
  const [, file, line] = /^(.*:)(\d+)$/.exec(earlier) ?? [];
  return file && place.startsWith(file) ? `on line ${line}` : `at ${earlier}`;
}

/** Validates every row that is not excluded, and names each bad one by its place. */
export async function loadTasks(
  path: string,
  check: TaskCheck = () => null,
  { mapping, excluded }: RowRules = NO_RULES,
  onExcluded: (id: string) => void = () => undefined,
): Promise<Task[]> {
  const tasks: Task[] = [];
  const problems: string[] = [];
  const placeOfId = new Map<string, string>();
  let [leftOut, refused] = [0, 0];
  const admit = (task: Task, place: string): string | null => {
    const earlier = placeOfId.get(task.id);
    if (earlier) return `id: ${JSON.stringify(task.id)} is also ${alsoAt(earlier, place)}`;
    placeOfId.set(task.id, place);
    tasks.push(task);
    return check(task);
  };
  for await (const { place, id, task } of entriesAt(path, mapping)) {
    checkMemory(place);
    if (id !== undefined && excluded.has(id)) {
      leftOut++;
      onExcluded(id);
      continue;
    }
    const problem = typeof task === "string" ? task : admit(task, place);
    if (problem && ++refused <= MAX_REPORTED) problems.push(`${place}: ${problem}`);
  }
  if (refused > MAX_REPORTED) problems.push(`and ${refused - MAX_REPORTED} more`);
  if (refused > 0) throw new InputError(problems.join("\n"));
  if (tasks.length === 0) throw new InputError(`${path} holds no tasks${leftOut > 0 ? " that are not excluded" : ""}`);
  return tasks;
}
