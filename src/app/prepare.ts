// What `run`, `check` and `serve` set up before an episode. Cheap checks come before downloads.

import { mkdir } from "node:fs/promises";
import type { GatewayInfo } from "../../common/api.js";
import { once } from "../../common/async.js";
import { randomId } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { AttemptSettings } from "../../runner/attempt/job.js";
import { GatewayClient } from "../../runner/gateways/client.js";
import { agreeOnModel, type Gateways, singleGateway } from "../../runner/gateways/gateways.js";
import { ShardVersionsFile } from "../../runner/gateways/shard-versions-file.js";
import { Shards } from "../../runner/gateways/shards.js";
import { checkGrader, checkGraderFolders, graderFiles, seemsAboutGit } from "../../runner/graders/index.js";
import { sandboxesFor } from "../../runner/sandbox/index.js";
import { onImage } from "../../runner/task/episodes.js";
import type { Task, TaskCheck } from "../../runner/task/task.js";
import { byteProgress } from "../observe/progress.js";
import type { Config, EpisodeConfig, RunnerConfig } from "../settings/commands.js";
import { findAdminKey } from "./admin-key.js";
import { openAgent } from "./agent.js";
import { checkSampling } from "./checks/engine-checks.js";
import { quickChecks } from "./checks/model-checks.js";
import type { Context } from "./context.js";
import { type GatewayContext, type OpenGateway, openGateway } from "./gateway.js";
import { ownerOf } from "./owner.js";
import { samplingOf } from "./scheduler.js";
import { openTasks } from "./tasks.js";
import { openTools } from "./tools.js";
import { openVerifiers } from "./verifiers.js";

export interface Sandboxing extends Pick<AttemptSettings, "agent" | "provider" | "toolbox" | "verifiers"> {
  /** What the tools and the verifiers add to the run's identity. */
  readonly identity: object;
  readonly tasks: Task[];
  readonly checkTask: TaskCheck;
}

export interface Connected {
  readonly gateways: Gateways;
  /** The first that answered. */
  readonly first: GatewayClient;
  readonly info: GatewayInfo;
  readonly adminKey: string;
  /** Set when the gateway runs in this process. */
  readonly ownUrl: string | undefined;
}

const createStore = (store: string): Promise<unknown> =>
  mkdir(store, { recursive: true, mode: 0o700 }).catch((error: unknown) => {
    throw new InputError(`--store: ${messageOf(error)}`);
  });

function noteRemovedHistory(tasks: readonly Task[], image: string | undefined): void {
  const aboutGit = tasks.filter((task) => seemsAboutGit(onImage(task, image)));
  if (aboutGit.length > 0)
    log.info(
      `Note: ${aboutGit.length} of the tasks, first ${aboutGit[0]?.id}, speak of git, and their later history is removed. check --tasks finds those that need git_history: keep.`,
    );
}

/**
 * With `ownsStore`, the store is made once the input has been checked, and marks the sandboxes as its own. Images are
 * fetched for the first `limit` tasks.
 */
export async function prepareSandboxes(
  config: RunnerConfig & { readonly limit?: number | undefined },
  context: Context,
  ownsStore = false,
): Promise<Sandboxing> {
  const { cleanup, cancel } = context;
  if (config.fresh_grading && config.max_diff_mb === 0)
    throw new InputError("--fresh-grading needs a --max-diff-mb above 0");
  const tools = await openTools(config, context);
  const verifiers = await openVerifiers(config, context);
  const privatePaths = [config.tasks ?? [], config.store, tools.privatePaths, verifiers.privatePaths].flat();
  const owner = once(() => (ownsStore ? ownerOf(config.store) : randomId()));
  const sandboxes = await sandboxesFor(config, { owner, privatePaths, cancel });
  const checkTask: TaskCheck = (task) =>
    checkGrader(task.grader, verifiers.value) ??
    checkGraderFolders(task) ??
    tools.checkTask(task) ??
    sandboxes.checkTask(task, graderFiles(task.grader));
  const tasks = await openTasks(config, checkTask);
  noteRemovedHistory(tasks, config.image);
  const { agent, needs } = await openAgent(config, cancel);
  if (ownsStore) await createStore(config.store);

  const provider = cleanup.own(await sandboxes.open(tasks.slice(0, config.limit), needs));
  for (const note of provider.notes) log.info(`Note: ${note}.`);
  const identity = { ...tools.identity, ...verifiers.identity };
  return { tasks, checkTask, agent, provider, toolbox: tools.value, verifiers: verifiers.value, identity };
}

async function passQuickChecks(
  config: EpisodeConfig,
  { policy, loaded }: OpenGateway,
  cancel: AbortSignal,
): Promise<void> {
  if (!loaded) return log.info("Note: a hosted API shows no tokens, so these episodes will have messages and no rows.");
  const sampling = samplingOf(config);
  const findings = [
    ...(await quickChecks(config, loaded, cancel)),
    ...checkSampling(sampling, policy.recording(sampling).logprobs_mode),
  ];
  const failed = findings.find(({ level }) => level === "failed");
  if (failed) throw new InputError(`${failed.check}: ${failed.text}`);
  for (const { level, text } of findings) if (level === "warning") log.warn(`${text}.`);
}

export async function connectGateways(
  config: EpisodeConfig,
  context: Context,
  server: Pick<GatewayContext, "host" | "port" | "addRoutes"> = { host: "127.0.0.1", port: 0 },
): Promise<Connected> {
  const own =
    config.gateway.length === 0 && (await openGateway(config, { ...context, ...server, progress: byteProgress() }));
  if (own) await passQuickChecks(config, own, context.cancel);
  const adminKey = own ? own.adminKey : findAdminKey(config.store);
  if (!adminKey) throw new InputError("--gateway: set ROLLCAGE_ADMIN_KEY to the gateway's admin key");

  const urls = own ? [own.url] : [...new Set(config.gateway)];
  const clients = urls.map((url) => context.cleanup.own(new GatewayClient(url, adminKey, context.cancel)));
  const { info, first } = await agreeOnModel(clients, context.cancel);
  if (own) return { gateways: singleGateway(first), first, info, adminKey, ownUrl: own.url };
  const file = new ShardVersionsFile(config.store);
  const shards = new Shards(clients, { model: info, timeoutMs: config.gateway_timeout * 1000, file });
  return { gateways: context.cleanup.own(shards), first, info, adminKey, ownUrl: undefined };
}

/** Stored runs are found by its digest, so a new field may count only where it is set. */
export function runIdentity(config: Config<"run">, info: GatewayInfo, { agent, identity }: Sandboxing): object {
  return {
    name: config.name ?? null,
    model: info.model,
    fingerprint: info.fingerprint,
    agent: agent.identity,
    sampling: samplingOf(config),
    train_auxiliary: config.train_auxiliary,
    ...(config.image !== undefined && { image: config.image }),
    ...(config.fresh_grading && { fresh_grading: true }),
    ...identity,
  };
}
