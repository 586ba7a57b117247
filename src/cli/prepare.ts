// What `run` and `check` both set up before an episode. Cheap checks come before downloads.
import type { EpisodeSettings } from "../../runner/episode.js";
import { GatewayClient } from "../../runner/gateway-client.js";
import { gradeByCommand } from "../../runner/graders/command.js";
import { checkLocalTask } from "../../runner/sandbox/local/checks.js";
import { createLocalProvider } from "../../runner/sandbox/local/local.js";
import { loadTasks } from "../../runner/tasks/load.js";
import type { Task } from "../../runner/tasks/task.js";
import { findAdminKey } from "../admin-key.js";
import { checkSampling } from "../checks/engine-checks.js";
import { quickChecks } from "../checks/model-checks.js";
import { parseMounts } from "../config/mounts.js";
import type { Config } from "../config/options.js";
import { openAgent } from "../open-agent.js";
import { type OpenGateway, openGateway } from "../open-gateway.js";
import type { GatewayInfo, Sampling } from "../shared/api.js";
import { InputError, messageOf } from "../shared/errors.js";
import type { CommandContext } from "./context.js";
import { byteProgress, say } from "./terminal.js";

type EpisodeConfig = Config<"check">;

export interface Sandboxing extends Pick<EpisodeSettings, "agent" | "provider"> {
  readonly tasks: Task[];
}

export interface Gateways {
  readonly gateways: GatewayClient[];
  readonly info: GatewayInfo;
}

/** `onValid` runs once the input has been checked. A store must exist after it, or it could not be hidden. */
export async function prepareSandboxes(
  config: EpisodeConfig,
  { cleanup, cancel }: CommandContext,
  onValid?: () => Promise<unknown>,
): Promise<Sandboxing> {
  if (config.tasks === undefined) throw new InputError("--tasks is needed");
  const privatePaths = [config.tasks, config.store];
  const mounts = parseMounts(config.mount, privatePaths);
  const tasks = await loadTasks(config.tasks, checkLocalTask(mounts, config.disk_mb));
  const { agent, needs } = await openAgent(config, say, cancel);
  await onValid?.();

  const limits = { memoryMb: config.memory_mb, diskMb: config.disk_mb, maxProcesses: config.max_processes };
  const provider = cleanup.own(await createLocalProvider({ ...limits, mounts, privatePaths, agent: needs }));
  for (const note of provider.notes) say(`Note: ${note}.`);
  return { tasks, agent, provider };
}

export const samplingOf = ({ temperature, top_p, top_k, max_tokens }: EpisodeConfig): Sampling => ({
  temperature,
  top_p,
  top_k,
  max_tokens: max_tokens ?? null,
});

async function passQuickChecks(
  config: EpisodeConfig,
  { policy, loaded }: OpenGateway,
  cancel: AbortSignal,
): Promise<void> {
  if (!loaded) return say("Note: a hosted API shows no tokens, so these episodes will have messages and no rows.");
  const sampling = samplingOf(config);
  const findings = [
    ...(await quickChecks(config, loaded, cancel)),
    ...checkSampling(sampling, policy.recording(sampling).logprobs_mode),
  ];
  const failed = findings.find(({ level }) => level === "failed");
  if (failed) throw new InputError(`${failed.check}: ${failed.text}`);
  for (const { level, text } of findings) if (level === "warning") say(`Warning: ${text}.`);
}

export async function connectGateways(config: EpisodeConfig, context: CommandContext): Promise<Gateways> {
  const own =
    config.gateway.length === 0 &&
    (await openGateway(config, { ...context, host: "127.0.0.1", port: 0, progress: byteProgress(), alarm: say }));
  if (own) await passQuickChecks(config, own, context.cancel);
  const adminKey = own ? own.adminKey : findAdminKey(config.store);
  if (!adminKey) throw new InputError("--gateway: set ROLLCAGE_ADMIN_KEY to the gateway's admin key");

  const gateways = (own ? [own.url] : config.gateway).map((url) =>
    context.cleanup.own(new GatewayClient(url, adminKey, context.cancel)),
  );
  const [info, ...others] = await Promise.all(gateways.map((gateway) => gateway.info())).catch((error: unknown) => {
    throw new InputError(`--gateway: ${messageOf(error)}`);
  });
  if (!info || others.some(({ fingerprint }) => fingerprint !== info.fingerprint))
    throw new InputError("--gateway: they do not all serve the same model with the same settings");
  const shortest = Math.min(...[info, ...others].map((each) => each.context_length));
  return { gateways, info: { ...info, context_length: shortest } };
}

export function episodeSettings(
  config: EpisodeConfig,
  { agent, provider }: Sandboxing,
  info: GatewayInfo,
  cancel: AbortSignal,
): EpisodeSettings {
  const sampling = samplingOf(config);
  return {
    agent,
    provider,
    grader: gradeByCommand,
    model: { contextLength: info.context_length, maxTokens: sampling.max_tokens, supportsTools: info.supports_tools },
    sampling,
    limits: { turns: config.max_turns, tokens: config.token_budget ?? null },
    trainAuxiliary: config.train_auxiliary,
    setupTimeoutS: config.setup_timeout,
    agentTimeoutS: config.agent_timeout,
    cancel,
  };
}
