import { InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { type AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";
import { type Group, planFork, planGroups } from "../../runner/task/episodes.js";
import type { Task } from "../../runner/task/task.js";
import { connectGateways } from "../app/connection.js";
import type { Context } from "../app/context.js";
import { requireForkable } from "../app/forks.js";
import { buildMonitor, listenForMetrics } from "../app/monitor.js";
import { conditionsOf, findOrAddRun, runIdentity } from "../app/run-identity.js";
import { buildRunner } from "../app/runner.js";
import { buildScheduler, evalSamplingOf, sessionSettings } from "../app/scheduler.js";
import { counted, RunProgress } from "../observe/progress.js";
import type { Config } from "../settings/commands.js";
import { DEFAULT_DRAIN_S } from "../settings/server.js";
import { findSources, taskOf } from "./run-forks.js";

export interface EndedRun {
  readonly runId: string;
  readonly planned: number;
  /** The last attempt of each episode that has begun, group by group. Each pass reads them from the open ledger. */
  readonly ended: Iterable<AttemptRecord>;
}

function* lastAttemptsIn(ledger: Ledger, groups: readonly Group[]): Generator<AttemptRecord> {
  for (const { id, n } of groups)
    if (ledger.mayHaveBegun(id)) for (const attempt of ledger.lastAttempts(id, n)) if (attempt) yield attempt;
}

export async function run(config: Config<"run">, context: Context): Promise<EndedRun> {
  const monitor = await buildMonitor(config, context, config.metrics_port !== undefined);
  const { cleanup, cancel, draining } = context;
  if (config.tasks === undefined) throw new InputError("--tasks is needed");
  const sources = config.fork.length > 0 ? findSources(config.store, config.fork) : undefined;
  const forked = new Set(sources?.map(({ attempt }) => attempt.taskId));
  const choose = (all: Task[]): Task[] =>
    sources ? all.filter(({ id }) => forked.has(id)) : all.slice(0, config.limit);
  const runner = await buildRunner(config, context, { ownsStore: true, choose });
  const tasks = choose(runner.tasks);
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  const { gateways, info, own, adminKey } = await connectGateways(config, context, { monitor });
  if (own?.gateway.weights().paused)
    throw new InputError("--store: it is paused, and no trainer can resume a run; use serve, or another store");
  const onAttempt: RunProgress["attemptEnded"] = (...ended) => progress.attemptEnded(...ended);
  const scheduler = buildScheduler(config, { runner, gateways, info, ledger, draining, onAttempt });
  monitor.watchScheduler(scheduler, ledger);
  await listenForMetrics(config, context, monitor, adminKey);
  const limits = { max_turns: config.max_turns, token_budget: config.token_budget ?? null };
  // A run for training does not state its purpose, since stored runs' ids cover none.
  const evaluation = config.purpose === "eval" && { sampling: evalSamplingOf(config), purpose: config.purpose };
  const identity = { ...runIdentity(config, info, runner), ...evaluation };
  const settings = { ...sessionSettings(config), n: config.n, ...evaluation };
  for (const source of sources ?? [])
    await requireForkable({ ledger, gateways, runner, identity }, source, { ...settings, task: taskOf(source, tasks) });
  const runId = findOrAddRun(ledger, identity, { ...limits, ...conditionsOf(config, info, runner.agentFiles) });

  const groups =
    sources?.map((source) => planFork(runId, taskOf(source, tasks), settings, source.fork)) ??
    planGroups(runId, tasks, settings);
  const planned = groups.length * config.n;
  const begun = groups.filter(({ id }) => ledger.mayHaveBegun(id));
  const finished = begun.reduce((sum, group) => sum + group.n - scheduler.missing(group).length, 0);
  ledger.atomically(() => {
    for (const { id, task } of begun) ledger.setTaskMetadata(id, task.metadata);
  });
  const size = `${counted(groups.length, sources ? "fork" : "task")} x ${config.n}`;
  log.info(`Run ${runId}: ${size} with ${info.model}${evaluation ? ", for evaluation" : ""}`);
  if (finished > 0) log.info(`Resuming: ${finished} episodes are already finished. A new --name would run them again.`);

  const progress: RunProgress = cleanup.own(new RunProgress(planned, finished, scheduler, monitor));
  await scheduler.recover();
  context.allowDrain(config.drain_timeout ?? DEFAULT_DRAIN_S);
  await scheduler.run(groups, cancel);
  progress.close();
  if (scheduler.refusal) throw new InputError(scheduler.refusal);
  return { runId, planned, ended: { [Symbol.iterator]: () => lastAttemptsIn(ledger, groups) } };
}
