import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { packageFile } from "../../common/files.js";
import { log } from "../../common/log.js";
import { TRIAL } from "../../common/trial.js";
import { auditRows } from "../../gateway/tree/audit.js";
import { singleGateway } from "../../runner/gateways/gateways.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import type { AttemptResult } from "../../runner/task/outcome.js";
import { allChecks } from "../app/checks/model-checks.js";
import type { Context } from "../app/context.js";
import { connectGateways, prepareSandboxes } from "../app/prepare.js";
import { openScheduler, samplingOf, sessionSettings } from "../app/scheduler.js";
import { printTable } from "../cli/terminal.js";
import { trialReport } from "../cli/trial-report.js";
import { byteProgress } from "../observe/progress.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";
import { checkTasks } from "./check-tasks.js";

function auditProblems(store: string): string[] {
  const reader = new StoreReader(store);
  try {
    return [...reader.episodes()].flatMap(
      ({ exported, turns }) => auditRows(exported.trajectories, turns() ?? []).problems,
    );
  } finally {
    reader.close();
  }
}

/** Plays one episode of the first task, and reports how the agent used the model. */
async function tryAgent(given: Config<"check">, context: Context): Promise<number> {
  const { cleanup, cancel, draining } = context;
  const isOwnGateway = given.gateway.length === 0;
  // A trial must not end up in the training data.
  const scratch = await mkdtemp(join(tmpdir(), "rollcage-check-"));
  cleanup.own({ close: () => rm(scratch, { recursive: true, force: true }) });

  const config = { ...given, limit: 1, tasks: given.tasks ?? packageFile("configs/quickstart-tasks.jsonl") };
  const sandboxing = await prepareSandboxes(config, context);
  const { first, info } = await connectGateways(isOwnGateway ? { ...config, store: scratch } : config, context);
  const [task] = sandboxing.tasks;
  if (!task) throw new Error("a trial needs a task");

  log.info(`Trying ${sandboxing.agent.name} on ${task.id} with ${info.model}`);
  const ledger = cleanup.own(new Ledger(await mkdtemp(join(scratch, "runner-")), "write"));
  ledger.addRun(TRIAL, {});
  let result: AttemptResult | undefined;
  const onAttempt = (_: unknown, ended: AttemptResult): void => {
    result = ended;
  };
  const parts = { runner: sandboxing, gateways: singleGateway(first), info, ledger, draining, onAttempt };
  const scheduler = openScheduler({ ...config, retries: 0, setup_concurrency: 1, concurrency: 1 }, parts);
  await scheduler.run([{ ...sessionSettings(config), id: TRIAL, runId: TRIAL, task, n: 1, purpose: TRIAL }], cancel);
  cancel.throwIfAborted();
  if (!result) throw new Error("the trial was not run");
  const problems = isOwnGateway ? auditProblems(scratch) : null;
  printTable([["Agent", sandboxing.agent.name], ...trialReport(result, problems)]);
  return result.reward === null || problems?.length ? 1 : 0;
}

export async function check(config: Config<"check">, context: Context): Promise<number> {
  const { model, engine, gateway, agent, agent_command, tasks, only_tasks } = config;
  const namesPolicy = (model ?? engine[0] ?? gateway[0] ?? agent ?? agent_command) !== undefined;
  if (only_tasks || (tasks !== undefined && !namesPolicy)) return checkTasks(config, context);
  if (tasks !== undefined) log.info("Note: --only-tasks would check every task instead, with no model.");
  // A running gateway's model is checked where it runs.
  if (gateway.length > 0) return tryAgent(config, context);
  const findings = await allChecks(config, samplingOf(config), { ...context, progress: byteProgress() });
  context.cancel.throwIfAborted();
  printTable(findings.map(({ check, level, text }) => [check, `${level}: ${text}`]));
  if (findings.some(({ level }) => level === "failed")) return 1;
  return (agent ?? agent_command ?? tasks) === undefined ? 0 : tryAgent(config, context);
}
