import { existsSync } from "node:fs";
import { readdir, realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { describeIssues, InputError, messageOf } from "../../../common/errors.js";
import { isFolder } from "../../../common/files.js";
import { isTaskFolder, MAX_TASK_DEPTH } from "../data-files.js";
import type { PlacedReading } from "../read-task.js";
import { taskSchema } from "../task-schema.js";
import { Refusal, TaskFolder } from "./folder.js";

async function* taskFolders(path: string, depth: number): AsyncGenerator<string> {
  if (isTaskFolder(path)) yield path;
  else if (depth < MAX_TASK_DEPTH)
    for (const name of (await readdir(path)).sort())
      if (!name.startsWith(".") && isFolder(join(path, name))) yield* taskFolders(join(path, name), depth + 1);
}

async function readEntry(path: string): Promise<PlacedReading> {
  const { convertTask, nameOf } = await import("./convert.js");
  const folder = new TaskFolder(await realpath(path));
  const id = (await nameOf(folder)) ?? basename(resolve(path));
  const place = join(path, "task.toml");
  try {
    const parsed = taskSchema.safeParse(await convertTask(folder, id));
    return { id, place, task: parsed.success ? parsed.data : describeIssues(parsed.error) };
  } catch (error) {
    if (error instanceof Refusal)
      return { id, place: join(path, error.file) + (error.line === null ? "" : `:${error.line}`), task: error.message };
    if (error instanceof InputError || (error instanceof Error && "syscall" in error))
      return { id, place, task: messageOf(error) };
    throw error;
  }
}

/** Takes a task's folder, its task.toml, or a folder of tasks. */
export async function* readHarborTasks(path: string): AsyncIterable<PlacedReading> {
  if (!existsSync(path)) throw new InputError(`cannot read ${path}: it does not exist`);
  let found = false;
  for await (const folder of taskFolders(isFolder(path) ? path : dirname(path), 0)) {
    found = true;
    yield await readEntry(folder);
  }
  if (!found)
    throw new InputError(`${path} holds no task.toml, nor does a folder up to ${MAX_TASK_DEPTH} levels below it`);
}
