// Reads the model's settings: its files, or else the hosted API that stands in for it.

import { InputError } from "../../common/errors.js";
import { isFolder } from "../../common/files.js";
import { readKey } from "../../common/secrets.js";
import { flagOf } from "../../common/setting.js";
import { FAST_PATHS } from "../../gateway/fast/fast-paths.js";
import { modelFolder, TOKENIZER_FILES } from "../../gateway/model/files.js";
import { loadModel, type Model, type ModelOverrides, type PromptSettings } from "../../gateway/model/model.js";
import { HostedClient } from "../../gateway/policy/hosted-client.js";
import { byteProgress } from "../observe/progress.js";
import type { ModelConfig } from "../settings/commands.js";
import { DEFAULT_MODEL } from "../settings/model.js";

export interface LoadedModel {
  /** A hub name, or a folder's absolute path. */
  readonly name: string;
  readonly folder: string;
  readonly model: Model;
  /** What `loadModel` was given. */
  readonly source: readonly [folder: string, settings: PromptSettings, overrides: ModelOverrides];
}

export async function buildModel(
  config: ModelConfig,
  cancel: AbortSignal,
  fastPaths = FAST_PATHS,
): Promise<LoadedModel> {
  if (config.engine.length > 0 && !config.model)
    throw new InputError("--model is needed with --engine, for the tokenizer and the template");
  const name = config.model ?? DEFAULT_MODEL;
  const folder = await modelFolder(name, TOKENIZER_FILES, byteProgress(), cancel);
  const settings = { reasoningHistory: config.reasoning_history, specialTokens: config.special_tokens };
  const overrides = { family: config.family, chatTemplate: config.chat_template, templateArgs: config.template_args };
  return {
    name: isFolder(name) ? folder : name,
    folder,
    model: await loadModel(folder, settings, overrides, fastPaths.loadEncoder),
    source: [folder, settings, overrides],
  };
}

export function buildHostedClient(config: ModelConfig): { client: HostedClient; name: string } {
  const [url, ...others] = config.engine;
  const name = config.engine_model ?? config.model;
  if (!url || others.length > 0 || !name) throw new InputError("--engine-kind openai needs one --engine, and --model");
  const unusable = (["family", "chat_template", "template_args"] as const).find((key) => config[key] !== undefined);
  if (unusable)
    throw new InputError(`${flagOf(unusable)} cannot be used with --engine-kind openai, which renders no prompts`);
  const apiKey = readKey("ROLLCAGE_ENGINE_KEY");
  return { name, client: new HostedClient({ url, apiKey, timeoutMs: config.engine_timeout * 1000 }) };
}
