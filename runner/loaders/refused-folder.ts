import { basename, dirname, join, resolve } from "node:path";
import { isTaskFolder } from "../../common/rows/folder.js";
import { readTextFile } from "../../common/text-file.js";
import { valueAt } from "./columns.js";

/** The id that a Harbor task would have had, from the place of the fault for which it was refused. */
export async function idOfRefusedFolder(place: string): Promise<string> {
  let folder = resolve(place);
  while (!isTaskFolder(folder) && folder !== dirname(folder)) folder = dirname(folder);
  const { parse } = await import("smol-toml");
  const config = await readTextFile(join(folder, "task.toml"))
    .then(parse)
    .catch(() => null);
  return String(valueAt(config, "task.name") ?? basename(folder));
}
