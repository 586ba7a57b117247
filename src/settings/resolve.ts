// Makes checked values of a recipe and flags.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { isMap, isNode } from "yaml";
import { InputError, messageOf } from "../../common/errors.js";
import { flagOf, type Setting, type Settings, type ValuesOf } from "../../common/setting.js";
import { readYamlFile } from "../../common/text-file.js";
import { ALL_SETTINGS } from "./commands.js";
import { MODEL } from "./model.js";

/** A value that is not checked yet, and where the user wrote it. */
interface Given {
  readonly value: unknown;
  readonly place: string;
}

const NAMED_MODULE = /^([A-Za-z][\w.-]*=)?(.+?)((?<=\.py):\w+)?$/s;

function resolvePaths(value: unknown, { path: rule }: Setting, folder: string): unknown {
  const inFolder = (item: string): string => resolve(folder, item.replace(/^~(?=\/)/, homedir()));
  const one = (item: unknown): unknown => {
    if (!rule || typeof item !== "string" || item === "") return item;
    if (rule === "module") {
      const [, name = "", file = item, inside = ""] = NAMED_MODULE.exec(item) ?? [];
      return existsSync(inFolder(file)) ? name + inFolder(file) + inside : item;
    }
    const path = inFolder(item);
    return rule === "always" || (rule === "if-yaml" ? /\.(ya?ml|json)$/i.test(item) : existsSync(path)) ? path : item;
  };
  return Array.isArray(value) ? value.map(one) : one(value);
}

/** Reads a YAML recipe. Keys can be written with `_` or `-`, and an empty value is the same as none. */
async function readRecipe(path: string): Promise<Map<string, Given>> {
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

/** Settings that cannot be used together. A flag from one side replaces the recipe's keys from the other. */
const ALTERNATIVES: readonly (readonly [string[], string[]])[] = [
  [["agent", "agent_source"], ["agent_command"]],
  [["gateway"], Object.keys(MODEL)],
];

function check(setting: Setting, given: Given | undefined): unknown {
  const parsed = setting.schema.safeParse(given?.value);
  if (parsed.success) return parsed.data;
  throw new InputError(`${given?.place}: ${parsed.error.issues[0]?.message} (given ${JSON.stringify(given?.value)})`);
}

const rivalsOf = (key: string): string[] =>
  ALTERNATIVES.flatMap(([a, b]) => (a.includes(key) ? b : b.includes(key) ? a : []));

/** Flags win over the recipe, the recipe over a stored run's values, and those over the defaults. */
export async function resolveConfig<Some extends Settings>(
  settings: Some,
  recipePath: string | undefined,
  flags: Readonly<Record<string, unknown>>,
  stored: Readonly<Record<string, unknown>> = {},
): Promise<ValuesOf<Some>> {
  const given = recipePath === undefined ? new Map<string, Given>() : await readRecipe(recipePath);
  for (const [key, setting] of Object.entries(ALL_SETTINGS)) check(setting, given.get(key));

  const flagged = Object.keys(flags).filter((key) => flags[key] !== undefined);
  for (const other of flagged.flatMap(rivalsOf)) given.delete(other);
  for (const key of flagged) given.set(key, { value: flags[key], place: flagOf(key) });
  for (const [key, value] of Object.entries(stored))
    if (value !== undefined && ![key, ...rivalsOf(key)].some((each) => each in settings && given.has(each)))
      given.set(key, { value, place: `the stored run's ${flagOf(key)}` });

  for (const sides of ALTERNATIVES) {
    const [a, b] = sides.map((keys) => given.get(keys.find((key) => key in settings && given.has(key)) ?? ""));
    if (a && b) throw new InputError(`${a.place} cannot be used with ${b.place}`);
  }
  return Object.fromEntries(
    Object.entries(settings).map(([key, setting]) => [key, check(setting, given.get(key))]),
  ) as ValuesOf<Some>;
}
