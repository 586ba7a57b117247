import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { packageFile } from "../../common/files.js";
import { log } from "../../common/log.js";
import { TRIAL } from "../../common/trial.js";
import { auditSession } from "../../gateway/store/audit.js";
import { singleGateway } from "../../runner/gateways/gateways.js";
import { Ledger } from "../../runner/ledger/ledger.js";
import type { AttemptResult } from "../../runner/task/outcome.js";
import { type Finding, findingsOf } from "../app/checks/finding.js";
import { allChecks } from "../app/checks/model.js";
import { TOOL_CALLS } from "../app/checks/template.js";
import { type TrialResult, whyTrialIsUnfit, whyUnfit } from "../app/checks/tool-fit.js";
import { connectGateways } from "../app/connection.js";
import type { Context } from "../app/context.js";
import { buildRunner } from "../app/runner.js";
import { buildScheduler, samplingOf, sessionSettings } from "../app/scheduler.js";
import { StoreReader } from "../records/store-reader.js";
import type { Config } from "../settings/commands.js";
import { type CheckedTasks, checkTasks } from "./check-tasks.js";

export interface AgentTrial {
  readonly agent: string;
  readonly result: TrialResult;
  /** The audit's, or null if it could not be run. */
  readonly problems: readonly string[] | null;
  /** Why the episode shows that the model's calls do not reach the agent. */
  readonly misfit: string | null;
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
      ({ exported, inSession }) => inSession((held, session) => auditSession(held, session, exported).problems) ?? [],
    );
  } finally {
    reader.close();
  }
}

/** Plays one episode of the first task, unless `run` would refuse the agent with this model. */
async function tryAgent(given: Config<"check">, context: Context): Promise<AgentTrial | Finding> {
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
  const unfit = whyUnfit(given, runner, info);
  if (unfit) return findingsOf("Agent")("failed", unfit);

  log.info(`Trying ${runner.agent.name} on ${task.id} with ${info.model}`);
  const ledger = cleanup.own(new Ledger(await mkdtemp(join(scratch, "runner-")), "write"));
  ledger.addRun(TRIAL, {});
  let result: AttemptResult | undefined;
  const onAttempt = (_: unknown, ended: AttemptResult): void => {
    result = ended;
  };
  const parts = { runner, gateways: singleGateway(first), info, ledger, draining, onAttempt };
  const scheduler = buildScheduler(
    { ...config, retries: 0, replay: false, setup_concurrency: 1, concurrency: 1 },
    parts,
  );
  const settings = { ...sessionSettings(config), withConversations: true };
  await scheduler.run([{ ...settings, id: TRIAL, runId: TRIAL, task, n: 1, purpose: TRIAL }], cancel);
  cancel.throwIfAborted();
  if (!result) throw new Error("the trial was not run");
  const problems = isOwnGateway ? auditProblems(scratch) : null;
  const session = result.session && (await first.finalize(result.session.session_id));
  const withRows = { ...result, session };
  return { agent: runner.agent.name, result: withRows, problems, misfit: whyTrialIsUnfit(config, info, withRows) };
}

/** Calls that cannot be read fail the set-up, unless a trial will show whether its agent needs them. */
const withoutTrial = (finding: Finding): Finding =>
  finding.check === TOOL_CALLS && finding.level === "warning" ? { ...finding, level: "failed" } : finding;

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
  const afterTrial = async (findings?: readonly Finding[]): Promise<Checked> => {
    const tried = await tryAgent(config, context);
    if ("result" in tried) return { ...(findings && { findings }), trial: tried };
    onFindings([tried]);
    return { findings: [...(findings ?? []), tried] };
  };
  // A running gateway's model is checked where it runs.
  if (gateway.length > 0) return afterTrial();
  const hasTrial = (agent ?? agent_command ?? tasks) !== undefined;
  const found = await allChecks(config, samplingOf(config), context.cancel);
  const findings = hasTrial || config.allow_unread_tools ? found : found.map(withoutTrial);
  context.cancel.throwIfAborted();
  onFindings(findings);
  return hasTrial && !findings.some(({ level }) => level === "failed") ? afterTrial(findings) : { findings };
}
