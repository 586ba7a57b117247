// The commands as typed functions. What needs a tokenizer is loaded on use.

import { InputError } from "../../common/errors.js";
import type { Settings, ValuesOf } from "../../common/setting.js";
import { holdersIn, loadData } from "../../common/stored-bytes.js";
import { type Context, plainContext } from "../app/context.js";
import type { Replayed } from "../commands/replay.js";
import { readReport } from "../commands/report.js";
import type { EpisodeHeader, ExportedEpisode } from "../records/episode.js";
import { buildPicker } from "../records/find.js";
import { StoreReader } from "../records/store-reader.js";
import type { Figures, Report } from "../report/report.js";
import { scoresOfRun } from "../report/scores.js";
import { COMMANDS } from "../settings/commands.js";
import { MODEL } from "../settings/model.js";
import { resolveConfig } from "../settings/resolve.js";
import { SERVE } from "../settings/server.js";
import { FILTER, REPORT, STORE, STORES } from "../settings/stores.js";

type OneOrMany<T> = T extends readonly (infer Item)[] ? Item | readonly Item[] : T;

/** A recipe's keys, each optional. They win over those of the file that `recipe` names. */
type Options<Some> = {
  readonly [Key in keyof Some]?: OneOrMany<ValuesOf<Some>[Key]> | undefined;
} & {
  readonly recipe?: string | undefined;
};

async function configOf<Some extends Settings>(
  settings: Some,
  { recipe, ...given }: { readonly recipe?: string | undefined },
  stored?: Readonly<Record<string, unknown>>,
): Promise<ValuesOf<Some>> {
  const unknown = Object.keys(given).find((key) => !Object.hasOwn(settings, key));
  if (unknown !== undefined) throw new InputError(`${unknown}: unknown option; the options are flags, written with _`);
  return resolveConfig(settings, recipe, given, stored);
}

/** Rejects with the signal's reason, and closes all that the command built. */
async function untilAborted<T>(signal: AbortSignal | undefined, command: (context: Context) => Promise<T>): Promise<T> {
  const context = plainContext(signal);
  try {
    context.cancel.throwIfAborted();
    const result = await command(context);
    context.cancel.throwIfAborted();
    return result;
  } catch (error) {
    throw context.cancel.aborted ? context.cancel.reason : error;
  } finally {
    await context.cleanup.close();
  }
}

/** The JSON format takes over the process's output, and a drain answers SIGTERM. Neither is a library's to do. */
const { log_format: _format, drain_timeout: _drain, ...RUN_OPTIONS } = COMMANDS.run;

export type RunOptions = Options<typeof RUN_OPTIONS> & {
  /** Stops the run, which then rejects with the signal's reason. The same options resume it. */
  readonly signal?: AbortSignal | undefined;
};

export interface RunResult {
  readonly run_id: string;
  /** As in the summary of `rollcage run`, under the names of a report's figures. */
  readonly scores: Pick<Figures, "tasks" | "mean_reward" | "reward_interval" | "pass_at_k">;
  /** Each episode's last attempt. `readEpisodes` gives their rows. */
  readonly episodes: readonly Pick<EpisodeHeader, "episode_id" | "group_id" | "task_id" | "outcome" | "reward">[];
}

/** Does what `rollcage run` does. When it settles, no sandbox is left and the store is closed. */
export async function run({ signal, ...options }: RunOptions): Promise<RunResult> {
  const config = await configOf(RUN_OPTIONS, options);
  const command = await import("../commands/run.js");
  return untilAborted(signal, async (context) => {
    const { runId, ended } = await command.run({ ...config, log_format: "text", drain_timeout: undefined }, context);
    const episodes = Array.from(ended, ({ episodeId, groupId, taskId, outcome, reward }) => ({
      episode_id: episodeId,
      group_id: groupId,
      task_id: taskId,
      outcome,
      reward,
    }));
    const rewards = Array.from(ended, ({ taskId, reward, forkedFrom }) => ({ taskId, reward, forkedFrom }));
    const { tasks, reward, passAtK } = scoresOfRun(rewards, config.n);
    const mean = { mean_reward: reward?.value ?? null, reward_interval: reward?.interval ?? null };
    return { run_id: runId, scores: { tasks, ...mean, pass_at_k: passAtK }, episodes };
  });
}

const { shell: _shell, ...REPLAY_OPTIONS } = COMMANDS.replay;

export type ReplayOptions = Options<typeof REPLAY_OPTIONS> & Pick<RunOptions, "signal">;

/** Does what `rollcage replay` does, but for its shell. A divergence is a result. */
export async function replay(episodeId: string, { signal, ...options }: ReplayOptions = {}): Promise<Replayed> {
  const command = await import("../commands/replay.js");
  const configWith = async (stored: Readonly<Record<string, unknown>>) => ({
    ...(await configOf(REPLAY_OPTIONS, options, stored)),
    shell: false,
  });
  return untilAborted(signal, (context) => command.replay(episodeId, { configWith }, context));
}

const GATEWAY_OPTIONS = { ...MODEL, host: SERVE.host, port: SERVE.port, ...STORE };

export type GatewayOptions = Options<typeof GATEWAY_OPTIONS> & {
  /** Gives up the start, which can hold a download. */
  readonly signal?: AbortSignal | undefined;
};

export interface Gateway {
  readonly url: string;
  readonly adminKey: string;
  /** Safe to repeat. Open sessions stay in the store, and go on at the next start. */
  close(): Promise<void>;
}

/** Serves sessions, model calls and weight updates over HTTP, in this process. */
export async function startGateway({ signal, ...options }: GatewayOptions = {}): Promise<Gateway> {
  const config = await configOf(GATEWAY_OPTIONS, options);
  const { buildGateway } = await import("../app/gateway.js");
  const context = plainContext(signal);
  try {
    const { gateway, adminKey } = await buildGateway(config, context, { host: config.host, port: config.port });
    return { url: gateway.url, adminKey, close: () => context.cleanup.close() };
  } catch (error) {
    await context.cleanup.close();
    throw error;
  }
}

const EPISODE_OPTIONS = { ...STORES, ...FILTER };
const { json: _json, ...REPORT_OPTIONS } = { ...STORES, ...REPORT };

export type EpisodeOptions = Options<typeof EPISODE_OPTIONS>;
export type ReportOptions = Options<typeof REPORT_OPTIONS>;

/** Gives what `rollcage export` writes as JSON lines, one episode at a time. Leaving the loop closes the stores. */
export async function* readEpisodes(options: EpisodeOptions = {}): AsyncGenerator<ExportedEpisode, void> {
  const config = await configOf(EPISODE_OPTIONS, options);
  const reader = new StoreReader(...config.store);
  try {
    const reasonToSkip = buildPicker(reader, config);
    for (const episode of reader.episodes({ needsLedger: !config.without_ledger })) {
      if (reasonToSkip(episode.header) !== null) continue;
      for (const holder of holdersIn(episode.exported)) loadData(holder);
      yield episode.exported;
    }
  } finally {
    reader.close();
  }
}

/** Gives what `rollcage report --json` prints. */
export async function report(options: ReportOptions = {}): Promise<Report> {
  return readReport(await configOf(REPORT_OPTIONS, options));
}
