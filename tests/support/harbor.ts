import { readHarborTasks } from "../../runner/loaders/harbor/index.js";
import { scratch } from "./scratch.js";

export const scoring = (condition) =>
  `#!/bin/bash\nif ${condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n`;

export const OFFLINE = '[environment]\nnetwork_mode = "no-network"\n';

/** A task folder's files. Null leaves one out. */
export const harborFiles = (files = {}, under = "") =>
  Object.fromEntries(
    Object.entries({
      "task.toml": OFFLINE,
      "instruction.md": "Make the file done.\n",
      "tests/test.sh": scoring("test -f done"),
      ...files,
    }).flatMap(([path, content]) => (content === null ? [] : [[under + path, content]])),
  );

export const harborFolder = (files) => scratch(harborFiles(files));

export async function readAll(path) {
  const entries = [];
  for await (const entry of readHarborTasks(path)) entries.push(entry);
  return entries;
}

/** The task, or its fault with a place that is relative to the folder. */
export async function readOne(folder) {
  const [{ place, task }] = await readAll(folder);
  return typeof task === "string" ? `${place.replace(`${folder}/`, "")}: ${task}` : task;
}
