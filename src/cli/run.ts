import { mkdir } from "node:fs/promises";
import { resolve } from "node:path";
import { Ledger } from "../../runner/ledger.js";
import { closeLostAttempts, type Pipeline, runEpisodes } from "../../runner/pipeline.js";
import { type Episode, planEpisodes } from "../../runner/plan.js";
import { Stages } from "../../runner/stages.js";
import { type Config, flagOf } from "../config/options.js";
import type { GatewayInfo } from "../shared/api.js";
import { digestOf } from "../shared/digest.js";
import { InputError, messageOf } from "../shared/errors.js";
import { summarise } from "../summary.js";
import type { CommandContext } from "./context.js";
import { connectGateways, episodeSettings, prepareSandboxes } from "./prepare.js";
import { RunProgress } from "./run-progress.js";
import { printTable, say } from "./terminal.js";

type RunConfig = Config<"run">;

const createStore = (store: string): Promise<unknown> =>
  mkdir(store, { recursive: true, mode: 0o700 }).catch((error: unknown) => {
    throw new InputError(`--store: ${messageOf(error)}`);
  });

/** The identity gives the run's id. Budgets do not, so a change in them is only pointed out. */
function openRun(ledger: Ledger, config: RunConfig, identity: object, { context_length }: GatewayInfo): string {
  const { max_turns, token_budget = null, agent_timeout, memory_mb } = config;
  const budgets = { max_turns, token_budget, agent_timeout, memory_mb, context_length };
  const runId = digestOf(identity).slice(0, 12);
  const first = ledger.addRun(runId, { ...identity, ...budgets });
  for (const [key, value] of Object.entries(budgets))
    if (first[key] !== value)
      say(
        `Warning: this run began with ${flagOf(key)} ${first[key] ?? "unset"}, so its groups will mix two budgets. A new --name keeps them apart.`,
      );
  return runId;
}

/** Returns whether every episode has a reward. */
function printSummary(episodes: readonly Episode[], ledger: Ledger, config: RunConfig): boolean {
  const ended = episodes.flatMap(({ id }) => ledger.lastAttempt(id) ?? []);
  printTable([
    ...summarise(ended, episodes.length, config.n),
    ["Data", `${resolve(config.store)} (read it with export and audit)`],
  ]);
  return ended.filter(({ reward }) => reward !== null).length === episodes.length;
}

export async function run(config: RunConfig, context: CommandContext): Promise<number> {
  const { cleanup, cancel } = context;
  const sandboxing = await prepareSandboxes(config, context, () => createStore(config.store));
  const tasks = sandboxing.tasks.slice(0, config.limit);
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  const { gateways, info } = await connectGateways(config, context);

  const settings = episodeSettings(config, sandboxing, info, cancel);
  const identity = {
    name: config.name ?? null,
    model: info.model,
    fingerprint: info.fingerprint,
    agent: settings.agent.identity,
    sampling: settings.sampling,
    train_auxiliary: settings.trainAuxiliary,
  };
  const runId = openRun(ledger, config, identity, info);

  const episodes = planEpisodes(runId, tasks, config.n);
  const pending = episodes.filter(({ id }) => (ledger.lastAttempt(id)?.reward ?? null) === null);
  const finished = episodes.length - pending.length;
  say(`Run ${runId}: ${tasks.length} tasks x ${config.n} with ${info.model}`);
  if (finished > 0) say(`Resuming: ${finished} episodes are already finished. A new --name would run them again.`);

  const stages = new Stages({
    setup: config.setup_concurrency,
    agent: config.concurrency,
    grading: config.grading_concurrency,
  });
  const progress = cleanup.own(new RunProgress(episodes.length, finished, stages));
  const pipeline: Pipeline = {
    settings,
    stages,
    ledger,
    gateways,
    sharesStore: config.gateway.length === 0,
    retries: config.retries,
    onAttempt: (...ended) => progress.attemptEnded(...ended),
  };
  await closeLostAttempts(pipeline);
  await runEpisodes(pending, pipeline);
  progress.close();

  if (cancel.aborted) say("Interrupted. The same command resumes the run.");
  return printSummary(episodes, ledger, config) ? 0 : 1;
}
