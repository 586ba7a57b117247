import { existsSync, readdirSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { describeIssues, InputError, messageOf } from "../../common/errors.js";
import { packageFile } from "../../common/files.js";
import { isRecord } from "../../common/json.js";
import { readYamlFile } from "../../common/text-file.js";
import { type Preset, presetSchema } from "./preset.js";

const EXTENSION = /\.ya?ml$/i;
const MAX_EXTENDS = 8;
/** A preset that extends another adds to these, and replaces its other keys. */
const MERGED_KEYS = ["install", "env", "files", "images"];
/** These are about the parent's command. Another can start the agent twice, or in another mode. */
const CLAIMS = ["single_process", "needs_tools", "takes_history"];

type Fields = Record<string, unknown>;

export const bundledPresets = (): string[] =>
  readdirSync(packageFile("presets"))
    .filter((file) => EXTENSION.test(file))
    .map((file) => file.replace(EXTENSION, ""));

function locate(name: string, folder: string, place: string): string {
  if (bundledPresets().includes(name)) return join(packageFile("presets"), `${name}.yaml`);
  if (existsSync(resolve(folder, name))) return resolve(folder, name);
  throw new InputError(`${place}: ${name} is neither a file nor a preset (builtin, ${bundledPresets().join(", ")})`);
}

async function readYaml(path: string): Promise<Fields> {
  const { document } = await readYamlFile(path, { schema: "failsafe", merge: true });
  try {
    const fields: unknown = document.toJS();
    if (isRecord(fields)) return fields;
    throw new Error('a preset must be a list of "key: value" lines');
  } catch (fault) {
    throw new InputError(`${path}: ${messageOf(fault)}`);
  }
}

async function readFields(path: string, depth: number): Promise<Fields> {
  const { extends: parent, ...own } = await readYaml(path);
  if (!parent) return own;
  if (typeof parent !== "string") throw new InputError(`${path}: extends: must name one preset`);
  if (depth === MAX_EXTENDS) throw new InputError(`${path}: extends: it loops, or is over ${MAX_EXTENDS} deep`);
  const base = await readFields(locate(parent, dirname(path), `${path}: extends`), depth + 1);
  // That one would start the parent's agent, and the mention may rely on it.
  if ("command" in own && isRecord(base.images) && base.images.command) base.images = { setup: base.images.setup };
  const merged = MERGED_KEYS.flatMap((key) => {
    const [inherited, added] = [base[key], own[key] || {}];
    return isRecord(inherited) && isRecord(added) ? [[key, { ...inherited, ...added }]] : [];
  });
  if ("command" in own) for (const key of CLAIMS) delete base[key];
  return { ...base, ...own, ...Object.fromEntries(merged) };
}

/** Takes a bundled preset's name, or the path of a YAML file. */
export async function loadPreset(nameOrPath: string): Promise<Preset> {
  const path = locate(nameOrPath, ".", "--agent");
  const parsed = presetSchema.safeParse(await readFields(path, 0));
  if (!parsed.success) throw new InputError(`${path}: ${describeIssues(parsed.error)}`);
  return { name: basename(path).replace(EXTENSION, ""), ...parsed.data };
}
