// Loads families: those that are shipped, a user's file, and a model's own `response_template`.
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { digestOf, withSortedKeys } from "../../../common/digest.js";
import { describeIssues, InputError, messageOf } from "../../../common/errors.js";
import { packageFile } from "../../../common/files.js";
import { isRecord } from "../../../common/json.js";
import { readYamlFile } from "../../../common/text-file.js";
import { compileFamily, type Family } from "./family.js";
import { type Spec, specSchema } from "./spec.js";

/** Each is a file in `families/`. Of two that read a template equally well, the earlier is chosen. */
export const FAMILY_NAMES = [
  "qwen-xml",
  "glm",
  "gpt-oss",
  "kimi",
  "deepseek",
  "mistral",
  "hermes",
  "llama3",
  "granite",
  "deepseek-dsml",
  "gemma4",
  "lfm2",
  "lfm2-raw",
  "olmo3",
  "inkling",
  "muse",
  "laguna",
  "minicpm",
  "seed",
  "minimax",
  "plain",
] as const;

function checked(value: unknown, place: string): Spec {
  // A whole `tokenizer_config.json` will do.
  const under = isRecord(value) && "response_template" in value ? ["response_template"] : [];
  const given = isRecord(value) && under.length > 0 ? value.response_template : value;
  if (!isRecord(given) || !("fields" in given))
    throw new InputError(`${place}: a family needs \`fields\`, at the top or under \`response_template\``);
  const parsed = specSchema.safeParse(given);
  if (parsed.success) return parsed.data;
  throw new InputError(`${place}: ${describeIssues(parsed.error, under)}`);
}

async function readSpec(path: string): Promise<Spec> {
  const { document } = await readYamlFile(path, { merge: true });
  try {
    return checked(document.toJS(), path);
  } catch (error) {
    throw error instanceof InputError ? error : new InputError(`${path}: ${messageOf(error)}`);
  }
}

/** What is not shipped can change under one name, so the fingerprint gets its content. */
const foreign = (name: string, spec: Spec): Family => compileFamily(name, spec, digestOf(withSortedKeys(spec)));

const shipped = new Map<string, Family>();

/** Takes a shipped family's name, or the path of a file. */
export async function loadFamily(nameOrPath: string): Promise<Family> {
  if (FAMILY_NAMES.some((name) => name === nameOrPath)) {
    const family =
      shipped.get(nameOrPath) ??
      compileFamily(nameOrPath, await readSpec(packageFile(`families/${nameOrPath}.yaml`)), nameOrPath);
    shipped.set(nameOrPath, family);
    return family;
  }
  if (existsSync(nameOrPath)) return foreign(basename(nameOrPath), await readSpec(nameOrPath));
  throw new InputError(`--family: ${nameOrPath} is neither a file nor one of ${FAMILY_NAMES.toSorted().join(", ")}`);
}

export const shippedFamilies = (): Promise<Family[]> => Promise.all(FAMILY_NAMES.map(loadFamily));

/** `path` is the `tokenizer_config.json` that holds it. */
export const ownFamily = (responseTemplate: unknown, path: string): Family =>
  foreign(
    "response_template",
    checked({ response_template: responseTemplate }, `--family is needed, since ${path} cannot be followed`),
  );
