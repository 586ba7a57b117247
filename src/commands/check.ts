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
import type { Finding } from "../app/checks/finding.js";
import { allChecks } from "../app/checks/model.js";
import { connectGateways } from "../app/connection.js";
import type { Context } from "../app/context.js";
import { buildRunner } from "../app/runner.js";
import { buildScheduler, samplingOf, sessionSettings } from "../app/scheduler.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";
import { type CheckedTasks, checkTasks } from "./check-tasks.js";

export interface AgentTrial {
  readonly agent: string;
  readonly result: AttemptResult;
  /** The audit's, or null if it could not be run. */
  readonly problems: readonly string[] | null;
}

/** Has what was checked, which the settings decide. */
export interface Checked {
  readonly tasks?: CheckedTasks;
  readonly findings?: readonly Finding[];
  readonly trial?: AgentTrial;
}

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

/** Plays one episode of the first task. */
async function tryAgent(given: Config<"check">, context: Context): Promise<AgentTrial> {
  const { cleanup, cancel, draining } = context;
  const isOwnGateway = given.gateway.length === 0;
  // A trial must not end up in the training data.
  const scratch = await mkdtemp(join(tmpdir(), "rollcage-check-"));
  cleanup.own({ close: () => rm(scratch, { recursive: true, force: true }) });

  const config = { ...given, limit: 1, tasks: given.tasks ?? packageFile("configs/quickstart-tasks.jsonl") };
  const runner = await buildRunner(config, context);
  const { first, info } = await connectGateways(isOwnGateway ? { ...config, store: scratch } : config, context);
  const [task] = runner.tasks;
  if (!task) throw new Error("a trial needs a task");

  log.info(`Trying ${runner.agent.name} on ${task.id} with ${info.model}`);
  const ledger = cleanup.own(new Ledger(await mkdtemp(join(scratch, "runner-")), "write"));
  ledger.addRun(TRIAL, {});
  let result: AttemptResult | undefined;
  const onAttempt = (_: unknown, ended: AttemptResult): void => {
    result = ended;
  };
  const parts = { runner, gateways: singleGateway(first), info, ledger, draining, onAttempt };
  const scheduler = buildScheduler({ ...config, retries: 0, setup_concurrency: 1, concurrency: 1 }, parts);
  await scheduler.run([{ ...sessionSettings(config), id: TRIAL, runId: TRIAL, task, n: 1, purpose: TRIAL }], cancel);
  cancel.throwIfAborted();
  if (!result) throw new Error("the trial was not run");
  return { agent: runner.agent.name, result, problems: isOwnGateway ? auditProblems(scratch) : null };
}

/** `onFindings` has those of the model before the trial, which can take long. */
export async function check(
  config: Config<"check">,
  context: Context,
  onFindings: (findings: readonly Finding[]) => void,
): Promise<Checked> {
  const { model, engine, gateway, agent, agent_command, tasks, only_tasks } = config;
  const namesPolicy = (model ?? engine[0] ?? gateway[0] ?? agent ?? agent_command) !== undefined;
  if (only_tasks || (tasks !== undefined && !namesPolicy)) return { tasks: await checkTasks(config, context) };
  if (tasks !== undefined) log.info("Note: --only-tasks would check every task instead, with no model.");
  // A running gateway's model is checked where it runs.
  if (gateway.length > 0) return { trial: await tryAgent(config, context) };
  const findings = await allChecks(config, samplingOf(config), context.cancel);
  context.cancel.throwIfAborted();
  onFindings(findings);
  const hasFailed = findings.some(({ level }) => level === "failed");
  if (hasFailed || (agent ?? agent_command ?? tasks) === undefined) return { findings };
  return { findings, trial: await tryAgent(config, context) };
}
