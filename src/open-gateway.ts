// Builds a gateway from the model's settings.
import type { Engine } from "../gateway/engines/engine.js";
import { connectVllm } from "../gateway/engines/vllm.js";
import { startGateway } from "../gateway/gateway.js";
import { isFolder, modelFolder, TOKENIZER_FILES, WEIGHT_FILES } from "../gateway/model/files.js";
import type { Progress } from "../gateway/model/hub.js";
import { loadModel } from "../gateway/model/model.js";
import { SessionStore } from "../gateway/store/store.js";
import { findAdminKey, generateAdminKey } from "./admin-key.js";
import type { Cleanup } from "./cleanup.js";
import { DEFAULT_MODEL, type ModelConfig } from "./config/options.js";
import { InputError } from "./shared/errors.js";

/** The embedded engine reserves its whole cache at the start, so it does not take a long window unasked. */
const EMBEDDED_CONTEXT = 8192;

export interface GatewayContext {
  readonly host: string;
  readonly port: number;
  readonly progress: Progress;
  readonly alarm: (message: string) => void;
  readonly cancel: AbortSignal;
  readonly cleanup: Cleanup;
}

async function openEmbedded(
  name: string,
  folder: string,
  contextLength: number,
  { progress, cancel }: GatewayContext,
): Promise<Engine> {
  const { convertToGguf, readConvertibleConfig } = await import("../gateway/engines/embedded/convert.js");
  const { startEmbedded } = await import("../gateway/engines/embedded/embedded.js");
  const { max_position_embeddings: limit } = await readConvertibleConfig(folder);
  if (contextLength > limit)
    throw new InputError(`--context-length: ${contextLength} is more than the model's ${limit}`);
  const ggufPath = await convertToGguf(await modelFolder(name, WEIGHT_FILES, progress, cancel), progress, cancel);
  return startEmbedded({ modelName: name, ggufPath, contextLength });
}

export async function openGateway(
  config: ModelConfig,
  context: GatewayContext,
): Promise<{ url: string; adminKey: string }> {
  const { host, port, progress, alarm, cancel, cleanup } = context;
  const [engineUrl, ...replicas] = config.engine;
  if (replicas.length > 0) throw new InputError("--engine: only one is supported; put a router in front of several");
  if (engineUrl && !config.model)
    throw new InputError("--model is needed with --engine, for the tokenizer and the template");
  const name = config.model ?? DEFAULT_MODEL;

  const folder = await modelFolder(name, TOKENIZER_FILES, progress, cancel);
  const settings = { reasoningHistory: config.reasoning_history, specialTokens: config.special_tokens };
  const model = await loadModel(folder, settings, config.family);
  const store = cleanup.own(new SessionStore(config.store, "write"));
  const adminKey = findAdminKey(config.store) ?? generateAdminKey(config.store);

  const modelName = isFolder(name) ? folder : name;
  const embeddedContext = config.context_length ?? Math.min(model.maxPositions ?? EMBEDDED_CONTEXT, EMBEDDED_CONTEXT);
  const engine = cleanup.own(
    engineUrl
      ? await connectVllm(
          {
            url: engineUrl,
            modelName: config.engine_model,
            contextLength: config.context_length,
            apiKey: process.env.ROLLCAGE_ENGINE_KEY,
            timeoutMs: config.engine_timeout * 1000,
            logprobsMode: config.logprobs_mode,
          },
          cancel,
        )
      : await openEmbedded(modelName, folder, embeddedContext, context),
  );
  const contextLength = config.context_length;
  const { url } = cleanup.own(
    await startGateway({ modelName, model, engine, store, adminKey, host, port, contextLength, alarm }),
  );
  return { url, adminKey };
}
