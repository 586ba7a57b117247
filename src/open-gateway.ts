// Builds a gateway from the model's settings.
import { startGateway } from "../gateway/gateway.js";
import { isFolder, modelFolder, TOKENIZER_FILES } from "../gateway/model/files.js";
import { loadModel } from "../gateway/model/model.js";
import { SessionStore } from "../gateway/store/store.js";
import { findAdminKey, generateAdminKey } from "./admin-key.js";
import type { Cleanup } from "./cleanup.js";
import { DEFAULT_MODEL, type ModelConfig } from "./config/options.js";
import { type EngineContext, openEngine } from "./open-engine.js";
import { InputError } from "./shared/errors.js";

export interface GatewayContext extends EngineContext {
  readonly host: string;
  readonly port: number;
  readonly cleanup: Cleanup;
}

export async function openGateway(
  config: ModelConfig,
  context: GatewayContext,
): Promise<{ url: string; adminKey: string }> {
  const { host, port, progress, alarm, cancel, cleanup } = context;
  if (config.engine.length > 0 && !config.model)
    throw new InputError("--model is needed with --engine, for the tokenizer and the template");
  const name = config.model ?? DEFAULT_MODEL;

  const folder = await modelFolder(name, TOKENIZER_FILES, progress, cancel);
  const settings = { reasoningHistory: config.reasoning_history, specialTokens: config.special_tokens };
  const model = await loadModel(folder, settings, {
    family: config.family,
    chatTemplate: config.chat_template,
    templateArgs: config.template_args,
  });
  const store = cleanup.own(new SessionStore(config.store, "write"));
  const adminKey = findAdminKey(config.store) ?? generateAdminKey(config.store);

  const modelName = isFolder(name) ? folder : name;
  const engine = cleanup.own(await openEngine(config, { name: modelName, folder, model }, context));
  const contextLength = config.context_length;
  const { url } = cleanup.own(
    await startGateway({ modelName, model, engine, store, adminKey, host, port, contextLength, alarm }),
  );
  return { url, adminKey };
}
