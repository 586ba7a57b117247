// The steps from an agent's last command to its grade. Episodes, task checks and re-grading all take them.

import { once } from "../../common/async.js";
import { messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { Changes } from "../../sidecar/link/protocol.js";
import type { Grade, Grader, GradingJob } from "../graders/grader.js";
import { missingIn } from "../graders/guards/needed-programs.js";
import { keepsHome } from "../graders/guards/protection.js";
import { commandOf, lacking } from "../graders/guards/readiness.js";
import { singles } from "../graders/index.js";
import type { Verifiers } from "../graders/verifiers.js";
import { type Graded, InfrastructureError, type ScoredOutcome } from "../task/outcome.js";
import type { GraderSpec, Task } from "../task/task.js";
import { unifiedDiff } from "../task/unified-diff.js";
import { type Setback, Workplace, type WorkplaceSettings } from "./attempt-sandbox.js";

export interface GradingSettings extends WorkplaceSettings {
  readonly grader: Grader;
  readonly verifiers: Verifiers;
}

/** What the agent left for the grader. `changes` is null where none are wanted. */
export interface Work extends Pick<GradingJob, "task" | "state" | "conversation"> {
  readonly outcome: ScoredOutcome;
  readonly changes: Changes | Setback | null;
}

const LISTED_PATHS = 20;
const LOG_CHARS = 2 * 2 ** 20;

const lost = ({ problem }: Setback): Graded => ({
  outcome: "transfer_failed",
  reward: 0,
  detail: `the changes could not be moved: ${problem}`,
  log: "",
});

function restoredNote(paths: readonly string[]): string {
  const more = paths.length > LISTED_PATHS ? [`and ${paths.length - LISTED_PATHS} more`] : [];
  return paths.length > 0 ? `Put back before grading: ${[...paths.slice(0, LISTED_PATHS), ...more].join(", ")}\n` : "";
}

async function afterRestoring(workplace: Workplace, spec: Task["grader"], grade: () => Promise<Grade>): Promise<Grade> {
  const restored = await workplace.restore(spec);
  if ("problem" in restored)
    return { reward: 0, verdict: `the protected files could not be put back: ${restored.problem}`, log: "" };
  const { log, ...graded } = await grade();
  return { ...graded, log: restoredNote(restored) + log.slice(-LOG_CHARS) };
}

async function gradeInPlace(workplace: Workplace, work: Work, settings: GradingSettings): Promise<Graded> {
  const { outcome, changes, ...facts } = work;
  const { grader, verifiers, cancel } = settings;
  const diff = once(() => (Array.isArray(changes) ? unifiedDiff(changes) : null));
  const job: GradingJob = {
    ...facts,
    verifiers,
    cancel,
    sandbox: workplace.sandbox,
    get diff() {
      return diff();
    },
    afterRestoring: (spec, grade) => afterRestoring(workplace, spec, grade),
  };
  const { verdict, ...grade } = await job.afterRestoring(work.task.grader, () => grader(job));
  return {
    outcome,
    ...grade,
    detail: verdict,
    ...(changes && "problem" in changes && { no_diff: changes.problem }),
  };
}

async function gradeAfresh(workplace: Workplace, work: Work, settings: GradingSettings): Promise<Graded> {
  const changes = work.changes ?? [];
  if ("problem" in changes) return lost(changes);
  await workplace.open(false).catch((error: unknown) => {
    throw new InfrastructureError("setup_failed", `in the sandbox for grading: ${messageOf(error)}`);
  });
  await workplace.enter("grading");
  const setback = await workplace.apply(changes);
  return setback ? lost(setback) : gradeInPlace(workplace, work, settings);
}

export async function collectChanges(workplace: Workplace): Promise<Work["changes"]> {
  return workplace.keepsChanges ? workplace.collect() : null;
}

async function trusted(workplace: Workplace, graded: Graded): Promise<Graded> {
  if (!(await workplace.hostKilled())) return graded;
  throw new InfrastructureError("sandbox_lost", "its machine ran out of memory, and killed a process");
}

/** The program that this grader misses even after the task's solution, or with no solution one that no agent could add. */
async function missingWithoutAgent(spec: GraderSpec, work: Work, settings: GradingSettings): Promise<string | null> {
  const task = { ...work.task, grader: spec };
  const spare = new Workplace(task, settings);
  try {
    await spare.open(false);
    const isSolved = await spare.solve();
    await spare.enter("grading");
    const { reward, log } = await gradeInPlace(spare, { ...work, task, changes: null }, settings);
    const missing = reward === 0 ? missingIn(log) : null;
    const canInstall =
      task.network.includes("agent") || keepsHome(task) || /PATH=|venv|node_modules/.test(commandOf(spec) ?? "");
    return missing && (isSolved || (missing.isTool && !canInstall)) ? missing.name : null;
  } finally {
    await spare.close();
  }
}

/**
 * A script can hide its programs from the check at the start. The agent's code can print that one is missing, so that
 * only prompts a look, once for each task, in a sandbox that no agent entered. If the look fails, the grade stands.
 */
async function checkMissing(
  { findings }: Workplace,
  work: Work,
  log: string,
  settings: GradingSettings,
): Promise<void> {
  if (!log.split(/^== \w.*$/m).some(missingIn)) return;
  const look = async (): Promise<string | null> => {
    for (const spec of singles(work.task.grader).filter(commandOf)) {
      const missing = await missingWithoutAgent(spec, work, settings);
      if (missing) return missing;
    }
    return null;
  };
  const missing = await findings.once("look", look).catch(() => null);
  if (!missing) return;
  // A grader that installs its programs may succeed the next time.
  if (work.task.network.includes("grading")) findings.forget("look");
  else findings.missingProgram = missing;
  throw new InfrastructureError("setup_failed", lacking(missing));
}

/** Grades what the agent left in this workplace, there or in a fresh one. */
export async function gradeWork(workplace: Workplace, work: Work, settings: GradingSettings): Promise<Graded> {
  const grade = settings.freshGrading && work.changes ? gradeAfresh : gradeInPlace;
  const graded = await trusted(workplace, await grade(workplace, work, settings));
  if (graded.reward === 0 || Object.values(graded.parts ?? {}).includes(0))
    await checkMissing(workplace, work, graded.log, settings);
  const warning = workplace.findings.lostWork.warningAfter(work.task, graded.reward, workplace.putBack);
  if (warning) log.warn(`${warning}.`);
  return graded;
}

/** Grades what an agent left earlier. */
export async function gradeStored(work: Work, settings: GradingSettings): Promise<Graded> {
  const workplace = new Workplace(work.task, settings);
  try {
    return await trusted(workplace, await gradeAfresh(workplace, work, settings));
  } finally {
    await workplace.close();
  }
}
