// Tests a model's set-up before any episode.

import type { Sampling } from "../../../common/api.js";
import { InputError, messageOf } from "../../../common/errors.js";
import { displayUrl } from "../../../common/http/url.js";
import { log } from "../../../common/log.js";
import type { Engine } from "../../../gateway/engines/engine.js";
import type { ModelConfig } from "../../settings/commands.js";
import { buildEngine, connectServer } from "../engine.js";
import type { BuiltGateway } from "../gateway.js";
import { buildHostedClient, buildModel } from "../model.js";
import { checkContext, checkGeneration, checkSampling, checkTokenizer } from "./engine.js";
import { checkImages, checkRoutes } from "./experts-and-images.js";
import { type Finding, findingsOf } from "./finding.js";
import { checkHostedCalls } from "./hosted-calls.js";
import { checkTemplate } from "./template.js";

const REACHABLE = "Engine";
const reachable = findingsOf(REACHABLE);

/** Runs the checks on each replica alone, since one that differs would hide behind the others. */
async function onEachServer(
  config: ModelConfig,
  cancel: AbortSignal,
  checks: (engine: Engine) => Promise<Finding[]>,
): Promise<Finding[]> {
  const served = new Set<string>();
  const onOne = async (url: string): Promise<Finding[]> => {
    const engine = await connectServer(url, config, cancel).catch(messageOf);
    if (typeof engine === "string") return [reachable("failed", engine)];
    served.add(engine.modelName);
    try {
      const findings = await checks(engine);
      const named =
        config.engine.length > 1
          ? findings.map((each) => ({ ...each, text: `${displayUrl(url)}: ${each.text}` }))
          : findings;
      return [reachable("ok", `${displayUrl(url)}, serving ${engine.modelName}`), ...named];
    } finally {
      await engine.close();
    }
  };
  const findings = (await Promise.all(config.engine.map(onOne))).flat();
  return served.size > 1
    ? [...findings, reachable("failed", `the replicas serve different models: ${[...served].join(", ")}`)]
    : findings;
}

async function checkHosted(config: ModelConfig, cancel: AbortSignal): Promise<Finding[]> {
  const { client, name } = buildHostedClient(config);
  try {
    const chunks = await client.open(
      { model: name, messages: [{ role: "user", content: "Say yes." }], max_tokens: 16, stream: true },
      cancel,
    );
    for await (const _chunk of chunks)
      return [
        reachable("ok", `it answers as ${name}`),
        await checkHostedCalls(client, name, cancel),
        findingsOf("Rows")("note", "a hosted API shows no tokens, so there will be none"),
      ];
    return [reachable("failed", "it answered with no stream")];
  } catch (error) {
    return [reachable("failed", messageOf(error))];
  } finally {
    await client.close();
  }
}

/** The checks that sample nothing. Throws for one that fails, and warns of the rest. */
export async function passQuickChecks(
  config: ModelConfig,
  sampling: Sampling,
  { policy, loaded }: BuiltGateway,
  cancel: AbortSignal,
): Promise<void> {
  if (!loaded) return log.info("Note: a hosted API shows no tokens, so these episodes will have messages and no rows.");
  const ofServers = await onEachServer(config, cancel, async (engine) => [
    await checkTokenizer(loaded.model, engine, cancel),
  ]);
  const findings = [
    // The engines have been opened already, so one that is missing now is not reported.
    ...ofServers.filter(({ check }) => check !== REACHABLE),
    ...(await checkTemplate(loaded.model, config)),
    ...checkSampling(sampling, policy.provenance(sampling).logprobs_mode),
  ];
  const failed = findings.find(({ level }) => level === "failed");
  if (failed) throw new InputError(`${failed.check}: ${failed.text}`);
  for (const { level, text } of findings) if (level === "warning") log.warn(`${text}.`);
}

export async function allChecks(config: ModelConfig, sampling: Sampling, cancel: AbortSignal): Promise<Finding[]> {
  if (config.engine_kind === "openai") return checkHosted(config, cancel);
  const loaded = await buildModel(config, cancel);
  const { model } = loaded;
  const checks = async (engine: Engine): Promise<Finding[]> => [
    await checkTokenizer(model, engine, cancel),
    checkContext(model, engine, config.context_length),
    ...(await checkGeneration(model, engine, config.prefix_cache === "salted", cancel)),
    ...(config.routed_experts ? [await checkRoutes(model, engine, cancel)] : []),
    ...(config.images === "shown" ? await checkImages(model, engine, cancel) : []),
    ...checkSampling(sampling, engine.logprobsMode(sampling)),
  ];
  if (config.engine.length > 0)
    return [...(await onEachServer(config, cancel, checks)), ...(await checkTemplate(model, config))];

  const engine = await buildEngine(config, loaded, cancel);
  const findings = await checks(engine).finally(() => engine.close());
  return [reachable("ok", `embedded, with ${loaded.name}`), ...findings, ...(await checkTemplate(model, config))];
}
