import { existsSync, realpathSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import { isReserved, type Mount } from "../../runner/sandbox/local/layout.js";
import { InputError } from "../shared/errors.js";

/** `PATH` appears at its own absolute path, and `PATH:TARGET` at the target. */
export function parseMount(text: string): Mount {
  const split = existsSync(text) ? -1 : text.lastIndexOf(":");
  const source = split < 0 ? text : text.slice(0, split);
  const target = split < 0 ? resolve(text) : text.slice(split + 1);
  if (!existsSync(source)) throw new InputError(`--mount: ${source} does not exist`);
  if (!isAbsolute(target) || isReserved(resolve(target)))
    throw new InputError(`--mount: the target ${target} must be an absolute path outside the system folders`);
  return { source: realpathSync(source), target: resolve(target) };
}
