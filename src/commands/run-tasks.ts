// Runs the tasks of a recipe, for the command and the library.

import { InputError } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { type AttemptRecord, Ledger } from "../../runner/ledger/ledger.js";
import { episodesOf, planGroups } from "../../runner/task/episodes.js";
import type { Context } from "../app/context.js";
import { connectGateways, prepareSandboxes, runIdentity } from "../app/prepare.js";
import { conditionsOf, openRun } from "../app/run-identity.js";
import { openScheduler, sessionSettings } from "../app/scheduler.js";
import { RunProgress } from "../cli/run-progress.js";
import { Monitor } from "../observe/monitor.js";
import type { Config } from "../settings/commands.js";
import { DEFAULT_DRAIN_S } from "../settings/server.js";

type RunConfig = Config<"run">;

export interface Ran {
  readonly runId: string;
  readonly planned: number;
  /** The last attempt of each episode that has begun. */
  readonly ended: readonly AttemptRecord[];
}

export async function runTasks(config: RunConfig, given: Context): Promise<Ran> {
  const monitor = await Monitor.open(config, given, config.metrics_port !== undefined);
  const context = { ...given, monitor };
  const { cleanup, cancel, draining } = context;
  if (config.tasks === undefined) throw new InputError("--tasks is needed");
  const sandboxing = await prepareSandboxes(config, context, true);
  const tasks = sandboxing.tasks.slice(0, config.limit);
  const ledger = cleanup.own(new Ledger(config.store, "write"));
  const connected = await connectGateways(config, context);
  const { info, ownUrl, gateways } = connected;
  if (ownUrl && (await connected.first.weights()).paused)
    throw new InputError("--store: it is paused, and no trainer can resume a run; use serve, or another store");
  const onAttempt: RunProgress["attemptEnded"] = (...ended) => progress.attemptEnded(...ended);
  const scheduler = openScheduler(config, { runner: sandboxing, gateways, info, ledger, draining, onAttempt });
  monitor.watchScheduler(scheduler, ledger);
  await monitor.listen(connected.adminKey, context);
  const limits = { max_turns: config.max_turns, token_budget: config.token_budget ?? null };
  const runId = openRun(ledger, runIdentity(config, info, sandboxing), { ...limits, ...conditionsOf(config, info) });

  const groups = planGroups(runId, tasks, { ...sessionSettings(config), n: config.n });
  const planned = groups.length * config.n;
  const finished = groups.reduce((left, group) => left - scheduler.missing(group).length, planned);
  log.info(`Run ${runId}: ${tasks.length} tasks x ${config.n} with ${info.model}`);
  if (finished > 0) log.info(`Resuming: ${finished} episodes are already finished. A new --name would run them again.`);

  const progress: RunProgress = cleanup.own(new RunProgress(planned, finished, scheduler, monitor));
  await scheduler.recover();
  context.allowDrain(config.drain_timeout ?? DEFAULT_DRAIN_S);
  await scheduler.run(groups, cancel);
  progress.close();
  return { runId, planned, ended: groups.flatMap(episodesOf).flatMap(({ id }) => ledger.lastAttempt(id) ?? []) };
}
