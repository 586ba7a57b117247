import { mkdir } from "node:fs/promises";
import { resolve } from "node:path";
import type { AgentSpec } from "../../runner/agent.js";
import { GatewayClient } from "../../runner/gateway-client.js";
import { gradeByCommand } from "../../runner/graders/command.js";
import { Ledger } from "../../runner/ledger.js";
import { closeLostAttempts, type Pipeline, runEpisodes } from "../../runner/pipeline.js";
import { type Episode, planEpisodes } from "../../runner/plan.js";
import { checkLocalTask } from "../../runner/sandbox/local/checks.js";
import { createLocalProvider } from "../../runner/sandbox/local/local.js";
import type { SandboxProvider } from "../../runner/sandbox/provider.js";
import { Stages } from "../../runner/stages.js";
import { loadTasks } from "../../runner/tasks/load.js";
import type { Task } from "../../runner/tasks/task.js";
import { findAdminKey } from "../admin-key.js";
import { parseMounts } from "../config/mounts.js";
import { type Config, flagOf } from "../config/options.js";
import { openGateway } from "../open-gateway.js";
import type { GatewayInfo } from "../shared/api.js";
import { digestOf } from "../shared/digest.js";
import { InputError, messageOf } from "../shared/errors.js";
import { summarise } from "../summary.js";
import type { CommandContext } from "./context.js";
import { RunProgress } from "./run-progress.js";
import { byteProgress, printable, say } from "./terminal.js";

type RunConfig = Config<"run">;

async function prepareTasks(
  config: RunConfig,
  { cleanup }: CommandContext,
): Promise<{ tasks: Task[]; provider: SandboxProvider }> {
  if (config.tasks === undefined) throw new InputError("--tasks is needed");
  const privatePaths = [config.tasks, config.store];
  const mounts = parseMounts(config.mount, privatePaths);
  const tasks = (await loadTasks(config.tasks, checkLocalTask(mounts, config.disk_mb))).slice(0, config.limit);

  // The store must exist by now, or it could not be hidden.
  await mkdir(config.store, { recursive: true, mode: 0o700 }).catch((error: unknown) => {
    throw new InputError(`--store: ${messageOf(error)}`);
  });
  const limits = { memoryMb: config.memory_mb, diskMb: config.disk_mb, maxProcesses: config.max_processes };
  const provider = cleanup.own(await createLocalProvider({ ...limits, mounts, privatePaths }));
  for (const note of provider.notes) say(`Note: ${note}.`);
  return { tasks, provider };
}

async function connectGateways(
  config: RunConfig,
  context: CommandContext,
): Promise<{ gateways: GatewayClient[]; info: GatewayInfo }> {
  const own =
    config.gateway.length === 0 &&
    (await openGateway(config, { ...context, host: "127.0.0.1", port: 0, progress: byteProgress(), alarm: say }));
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
  return { gateways, info };
}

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
  const lines = [
    ...summarise(ended, episodes.length, config.n),
    ["Data", `${resolve(config.store)} (read it with export and audit)`],
  ];
  console.log(printable(lines.map(([label = "", text]) => `${label.padEnd(17)} ${text}`).join("\n")));
  return ended.filter(({ reward }) => reward !== null).length === episodes.length;
}

export async function run(config: RunConfig, context: CommandContext): Promise<number> {
  const { cleanup, cancel } = context;
  const { tasks, provider } = await prepareTasks(config, context);
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  const { gateways, info } = await connectGateways(config, context);

  const agent: AgentSpec = config.agent_command
    ? { command: config.agent_command }
    : { preset: config.agent ?? "builtin" };
  const sampling = {
    temperature: config.temperature,
    top_p: config.top_p,
    top_k: config.top_k,
    max_tokens: config.max_tokens ?? null,
  };
  const runId = openRun(
    ledger,
    config,
    { name: config.name ?? null, model: info.model, fingerprint: info.fingerprint, agent, sampling },
    info,
  );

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
    settings: {
      agent,
      provider,
      grader: gradeByCommand,
      sampling,
      limits: { turns: config.max_turns, tokens: config.token_budget ?? null },
      setupTimeoutS: config.setup_timeout,
      agentTimeoutS: config.agent_timeout,
      cancel,
    },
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
