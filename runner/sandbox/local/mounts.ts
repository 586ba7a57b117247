import { existsSync, realpathSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import { InputError } from "../../../common/errors.js";
import { mountProblem } from "./checks.js";
import { type Mount, realPaths } from "./layout.js";

/** `PATH` appears at its own absolute path, and `PATH:TARGET` at the target. */
function parseMount(text: string): Mount {
  const split = existsSync(text) ? -1 : text.lastIndexOf(":");
  const source = split < 0 ? text : text.slice(0, split);
  const target = split < 0 ? resolve(text) : text.slice(split + 1);
  if (!existsSync(source)) throw new InputError(`--mount: ${source} does not exist`);
  if (!isAbsolute(target)) throw new InputError(`--mount: the target ${target} must be an absolute path`);
  return { source: realpathSync(source), target: resolve(target) };
}

export function parseMounts(texts: readonly string[], privatePaths: readonly string[]): Mount[] {
  const mounts = texts.map(parseMount);
  for (const mount of mounts) {
    const problem = mountProblem(mount, mounts, realPaths(privatePaths));
    if (problem) throw new InputError(`--mount: ${problem}`);
  }
  return mounts;
}
