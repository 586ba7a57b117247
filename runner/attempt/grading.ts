// The steps from an agent's last command to its grade. Episodes, task checks and re-grading all take them.

import { once } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { Changes } from "../../sidecar/link/protocol.js";
import type { Grade, GradingJob } from "../graders/grader.js";
import { deniedIn, isAskedFor, missingIn, NO_NETWORK, starvedOf } from "../graders/guards/needed-programs.js";
import { keepsHome } from "../graders/guards/protection.js";
import { commandOf, lacking, starved } from "../graders/guards/readiness.js";
import { partsOf } from "../graders/index.js";
import { type Graded, InfrastructureError } from "../task/outcome.js";
import type { GraderSpec } from "../task/task.js";
import { unifiedDiff } from "../task/unified-diff.js";
import { AttemptSandbox, type SandboxSettings } from "./attempt-sandbox.js";
import type { FileProblem } from "./sandbox-files.js";
import { solveUpTo } from "./steps.js";

/** What the agent left for the grader. `changes` is null where none are wanted. */
export interface Work extends Pick<GradingJob, "task" | "outcome" | "state" | "conversation"> {
  readonly changes: Changes | FileProblem | null;
}

const LISTED_PATHS = 20;
const LOG_CHARS = 2 * 2 ** 20;

const transferFailed = ({ problem }: FileProblem): Graded => ({
  outcome: "transfer_failed",
  reward: 0,
  detail: `the changes could not be moved: ${problem}`,
  log: "",
});

function restoredNote(paths: readonly string[]): string {
  const more = paths.length > LISTED_PATHS ? [`and ${paths.length - LISTED_PATHS} more`] : [];
  return paths.length > 0 ? `Put back before grading: ${[...paths.slice(0, LISTED_PATHS), ...more].join(", ")}\n` : "";
}

async function afterRestoring(sandbox: AttemptSandbox, spec: GraderSpec, grade: () => Promise<Grade>): Promise<Grade> {
  const restored = await sandbox.restore(spec);
  if ("problem" in restored)
    return { reward: 0, verdict: `the protected files could not be put back: ${restored.problem}`, log: "" };
  const { log, ...graded } = await grade();
  return { ...graded, log: restoredNote(restored) + log.slice(-LOG_CHARS) };
}

async function gradeInPlace(sandbox: AttemptSandbox, work: Work): Promise<Graded> {
  const { changes, ...facts } = work;
  const { grader, verifiers } = sandbox.settings;
  const diff = once(() => (Array.isArray(changes) ? unifiedDiff(changes) : null));
  const job: GradingJob = {
    ...facts,
    task: { ...work.task, workdir: sandbox.current.workdir },
    verifiers,
    cancel: sandbox.cancel,
    sandbox: sandbox.current,
    get diff() {
      return diff();
    },
    afterRestoring: (spec, grade) => afterRestoring(sandbox, spec, grade),
  };
  const { verdict, ...grade } = await job.afterRestoring(work.task.grader, () => grader(job));
  return {
    outcome: work.outcome,
    ...grade,
    detail: verdict,
    ...(changes && "problem" in changes && { no_diff: changes.problem }),
  };
}

async function gradeAfresh(sandbox: AttemptSandbox, work: Work): Promise<Graded> {
  const changes = work.changes ?? [];
  if ("problem" in changes) return transferFailed(changes);
  await sandbox.open({ withChanges: false }).catch((error: unknown) => {
    throw new InfrastructureError("setup_failed", `in the sandbox for grading: ${messageOf(error)}`);
  });
  await sandbox.enter("grading");
  const failed = await sandbox.files.apply(changes);
  return failed ? transferFailed(failed) : gradeInPlace(sandbox, work);
}

async function unlessHostKilled(sandbox: AttemptSandbox, graded: Graded): Promise<Graded> {
  if (!(await sandbox.hostKilled())) return graded;
  throw new InfrastructureError("sandbox_lost", "its machine ran out of memory, and killed a process");
}

/**
 * Says what this grader lacks: what its installer needs, a program that it misses even after the task's solution, or
 * with no solution one that no agent could add.
 */
function missingWithoutAgent(sandbox: AttemptSandbox, spec: GraderSpec, work: Work): Promise<string | null> {
  const task = { ...work.task, grader: spec };
  return sandbox.withSpare(async (spare) => {
    await spare.open({ withChanges: false });
    const isSolved = await solveUpTo(task, spare);
    await spare.enter("grading");
    const { reward, log } = await gradeInPlace(spare, { ...work, task, changes: null });
    const need = reward === 0 && starvedOf(log);
    if (need) return starved(need);
    const missing = reward === 0 ? missingIn(log) : null;
    const canInstall =
      task.network.includes("agent") || keepsHome(task) || /PATH=|venv|node_modules/.test(commandOf(spec) ?? "");
    if (!missing) return null;
    // Harbor's tests often install their own runner.
    const wasDenied = deniedIn(log) !== null && !isAskedFor(missing.name, task);
    return isSolved || (missing.isTool && (!canInstall || wasDenied)) ? lacking(missing.name) : null;
  }, task);
}

/**
 * A script can hide its programs from the check at the start. The agent's code can print that one is missing, so that
 * only prompts a check, once for each task or step, in a sandbox that no agent entered. If the check fails, the grade stands.
 */
async function checkMissing(sandbox: AttemptSandbox, work: Work, log: string): Promise<void> {
  const { findings } = sandbox;
  const logs = log.split(/^== \w.*$/m);
  if (!logs.some((each) => missingIn(each) ?? starvedOf(each))) return;
  const findMissing = async (): Promise<string | null> => {
    for (const spec of partsOf(work.task.grader).filter(commandOf)) {
      const missing = await missingWithoutAgent(sandbox, spec, work);
      if (missing) return missing;
    }
    return null;
  };
  const finding = `missingProgram ${work.task.steps?.length ?? 0}` as const;
  const missing = await findings.once(finding, findMissing).catch(() => null);
  // A grader that installs its programs may fare otherwise the next time.
  if (!work.task.network.includes("grading")) findings.unplayable ??= missing;
  else if (missing || NO_NETWORK.test(log)) findings.forget(finding);
  if (missing) throw new InfrastructureError("setup_failed", missing);
}

/** Grades what the agent left in this sandbox, there or in a fresh one. */
export async function gradeWork(sandbox: AttemptSandbox, work: Work): Promise<Graded> {
  const grade = sandbox.settings.freshGrading && work.changes ? gradeAfresh : gradeInPlace;
  const graded = await unlessHostKilled(sandbox, await grade(sandbox, work));
  if (graded.reward === 0 || Object.values(graded.parts ?? {}).includes(0))
    await checkMissing(sandbox, work, graded.log);
  const warning = sandbox.findings.lostWork.warningAfter(
    { ...work.task, workdir: sandbox.current.workdir },
    graded.reward,
    sandbox.putBack,
  );
  if (warning) log.warn(`${warning}.`);
  return graded;
}

/** Grades what an agent left earlier. */
export function gradeStored(work: Work, settings: SandboxSettings, cancel: AbortSignal): Promise<Graded> {
  const sandbox = new AttemptSandbox(work.task, settings, cancel);
  return gradeAfresh(sandbox, work)
    .then((graded) => unlessHostKilled(sandbox, graded))
    .finally(() => sandbox.close());
}
