import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { isMap, isNode } from "yaml";
import { InputError, messageOf } from "../../common/errors.js";
import type { Setting } from "../../common/setting.js";
import { readYamlFile } from "../../common/text-file.js";
import { ALL_SETTINGS } from "./commands.js";

/** A value that is not checked yet, and where the user wrote it. */
export interface Given {
  readonly value: unknown;
  readonly place: string;
}

function resolvePaths(value: unknown, { path: rule }: Setting, folder: string): unknown {
  const one = (item: unknown): unknown => {
    if (!rule || typeof item !== "string" || item === "") return item;
    const path = resolve(folder, item.replace(/^~(?=\/)/, homedir()));
    return rule === "always" || (rule === "if-yaml" ? /\.ya?ml$/i.test(item) : existsSync(path)) ? path : item;
  };
  return Array.isArray(value) ? value.map(one) : one(value);
}

/** Reads a YAML recipe. Keys can be written with `_` or `-`, and an empty value is the same as none. */
export async function readRecipe(path: string): Promise<Map<string, Given>> {
  const { document, placeAt } = await readYamlFile(path);
  const given = new Map<string, Given>();
  if (document.contents === null) return given;
  if (!isMap(document.contents)) throw new InputError(`${path}: a recipe must be a list of "key: value" lines`);
  for (const pair of document.contents.items) {
    const place = `${placeAt(pair.key?.range?.[0])}: ${pair.key}`;
    const key = String(pair.key).replaceAll("-", "_");
    const setting = Object.hasOwn(ALL_SETTINGS, key) ? ALL_SETTINGS[key] : undefined;
    if (!setting) throw new InputError(`${place}: unknown key; the keys are the flags that --help lists`);
    if (given.has(key)) throw new InputError(`${place}: it is set twice`);
    try {
      const value: unknown = isNode(pair.value) ? pair.value.toJS(document) : null;
      if (value !== null) given.set(key, { value: resolvePaths(value, setting, dirname(path)), place });
    } catch (fault) {
      throw new InputError(`${place}: ${messageOf(fault)}`);
    }
  }
  return given;
}
