// Builds an engine from its settings.

import { InputError } from "../../common/errors.js";
import { installOptional } from "../../common/install/optional.js";
import { readKey } from "../../common/secrets.js";
import type { EmbeddedOptions } from "../../gateway/engines/embedded/embedded.js";
import type { Engine, ServerEngine } from "../../gateway/engines/engine.js";
import { connectEngine } from "../../gateway/engines/kinds.js";
import { Pool } from "../../gateway/engines/pool/pool.js";
import { FAST_PATHS } from "../../gateway/fast/fast-paths.js";
import { modelFolder, WEIGHT_FILES } from "../../gateway/model/files.js";
import { byteProgress } from "../observe/progress.js";
import type { ModelConfig } from "../settings/commands.js";
import { compareTokenizer } from "./checks/engine.js";
import type { LoadedModel } from "./model.js";

/** The embedded engine reserves its whole cache at the start, so it does not take a long window unasked. */
const EMBEDDED_CONTEXT = 8192;

/** Fetches all that the embedded engine needs for this model. */
export async function prepareEmbedded(
  config: ModelConfig,
  { name, folder, model }: LoadedModel,
  cancel: AbortSignal,
): Promise<EmbeddedOptions> {
  const contextLength = config.context_length ?? Math.min(model.maxPositions ?? EMBEDDED_CONTEXT, EMBEDDED_CONTEXT);
  const { convertToGguf, readConvertibleConfig } = await import("../../gateway/engines/embedded/convert.js");
  const { max_position_embeddings: limit } = await readConvertibleConfig(folder);
  if (contextLength > limit)
    throw new InputError(`--context-length: ${contextLength} is more than the model's ${limit}`);
  await installOptional("node-llama-cpp", cancel);
  const progress = byteProgress();
  const ggufPath = await convertToGguf(await modelFolder(name, WEIGHT_FILES, progress, cancel), progress, cancel);
  return { modelName: name, ggufPath, contextLength };
}

async function buildEmbedded(config: ModelConfig, loaded: LoadedModel, cancel: AbortSignal): Promise<Engine> {
  const { startEmbedded } = await import("../../gateway/engines/embedded/embedded.js");
  return startEmbedded(await prepareEmbedded(config, loaded, cancel));
}

/** One server alone. */
export function connectServer(
  url: string,
  config: ModelConfig,
  cancel: AbortSignal,
  fastPaths = FAST_PATHS,
): Promise<ServerEngine> {
  if (config.engine_kind === "openai") throw new InputError("--engine-kind openai takes no token ids");
  return connectEngine(
    config.engine_kind,
    {
      url,
      modelName: config.engine_model,
      contextLength: config.context_length,
      apiKey: readKey("ROLLCAGE_ENGINE_KEY"),
      timeoutMs: config.engine_timeout * 1000,
      logprobsMode: config.logprobs_mode,
      fastPaths,
    },
    cancel,
  );
}

export function buildEngine(
  config: ModelConfig,
  loaded: LoadedModel,
  cancel: AbortSignal,
  fastPaths = FAST_PATHS,
): Promise<Engine> {
  if (config.engine.length === 0) return buildEmbedded(config, loaded, cancel);
  // A lone server is a pool too, so that others can join it.
  return Pool.open(config.engine, {
    // A signal each, since Node warns of a leak when more than ten requests listen to one.
    connect: (url) => connectServer(url, config, AbortSignal.any([cancel]), fastPaths),
    contextLength: config.context_length,
    async compareTokenizer(engine, closed) {
      const finding = await compareTokenizer(loaded.model, engine, closed);
      if (finding?.level === "failed") throw new InputError(`${finding.check}: ${finding.text}`);
      return finding !== null;
    },
  });
}
