import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { z } from "zod";
import { describeIssues, InputError } from "../../common/errors.js";
import { isFolder } from "../../common/files.js";
import { tryParseJson } from "../../common/json.js";
import { readTextFile } from "../../common/text-file.js";
import { type FileSet, fetchFromHub, type Progress } from "./hub.js";

export const TOKENIZER_FILES: FileSet = {
  name: "tokenizer",
  pattern:
    /^((tokenizer|tokenizer_config|special_tokens_map|config|generation_config)\.json|chat_template\.(jinja|json)|additional_chat_templates\/tool_use\.jinja|tiktoken\.model)$/,
};
export const WEIGHT_FILES: FileSet = { name: "weights", pattern: /^model(-\d+-of-\d+)?\.safetensors$/ };

const HUB_NAME = /^\w[\w.-]*\/\w[\w.-]*$/;

/** The folder that `--model` means: itself, or the cached copy of a hub model. */
export async function modelFolder(
  model: string,
  set: FileSet,
  progress: Progress,
  signal: AbortSignal,
): Promise<string> {
  if (isFolder(model)) return resolve(model);
  if (!HUB_NAME.test(model)) throw new InputError(`--model: ${model} is neither a folder nor a hub name (owner/model)`);
  return fetchFromHub(model, set, progress, signal);
}

/** A missing file reads as `{}`, so the schema decides whether it was needed. */
export async function readModelJson<T>(folder: string, name: string, schema: z.ZodType<T>): Promise<T> {
  const path = join(folder, name);
  const present = existsSync(path);
  const value = present ? tryParseJson(await readTextFile(path)) : {};
  if (value === undefined) throw new InputError(`${path} is not valid JSON`);
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw new InputError(present ? `${path}: ${describeIssues(parsed.error)}` : `--model: ${folder} has no ${name}`);
}
