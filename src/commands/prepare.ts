import { cacheFolder } from "../../common/files.js";
import { installOptional, OPTIONAL_PACKAGES, type OptionalPackage } from "../../common/install/optional.js";
import { portableSidecar } from "../../runner/sandbox/remote/runtime.js";
import { buildAgent } from "../app/agent.js";
import type { Context } from "../app/context.js";
import { prepareEmbedded } from "../app/engine.js";
import { buildModel } from "../app/model.js";
import type { Config } from "../settings/commands.js";

/** Puts into the cache what a run with these settings would, and gives its folder. It calls no engine and no sandbox. */
export async function prepare(config: Config<"prepare">, { cancel }: Context): Promise<string> {
  await buildAgent(config, cancel);
  // A shard has its own model, and a hosted API needs no tokenizer.
  if (config.gateway.length === 0 && config.engine_kind !== "openai") {
    const model = await buildModel(config, cancel);
    if (config.engine.length === 0) await prepareEmbedded(config, model, cancel);
  }
  // All of them, since they are small beside a model, and one that is missing could not be had later.
  for (const name of Object.keys(OPTIONAL_PACKAGES)) await installOptional(name as OptionalPackage, cancel);
  await portableSidecar();
  return cacheFolder();
}
