// Tells a broken environment from a failing policy, by what the task's own solution scores in it.
import { NO_NETWORK } from "../graders/guards/needed-programs.js";
import { type Graded, InfrastructureError } from "../task/outcome.js";
import type { Task } from "../task/task.js";
import type { AttemptSandbox, SandboxSettings } from "./attempt-sandbox.js";
import { dryRun } from "./dry-run.js";

const DENIED = /permission denied|operation not permitted|read-only file system|getaddrinfo|name or service not known/i;

/** Throws if it gets no reward. */
async function score(task: Task, script: string | null, settings: SandboxSettings, stop: AbortSignal) {
  const name = script === null ? "no change" : "the reference solution";
  const timed = { ...settings, agentTimeoutS: settings.setupTimeoutS };
  const { reward, detail, hasScriptFailed } = await dryRun(task, script, timed, stop);
  if (reward === null) throw new Error(`${name} could not be graded: ${detail}`);
  return { reward, hasScriptFailed, said: `${name} scores ${reward} (${detail.replace(/\s+/g, " ")})` };
}

/**
 * An environment that the provider has installed is not the one in which the task's maker tried it. Throws unless the
 * task's solution scores more there than no change does.
 */
export async function proveEnvironment(task: Task, settings: SandboxSettings, cancel: AbortSignal): Promise<void> {
  async function trial(stop: AbortSignal): Promise<void> {
    const solved = await score(task, task.solution, settings, stop);
    if (solved.reward === 0) throw new Error(solved.said);
    const untouched = await score(task, null, settings, stop);
    if (untouched.reward >= solved.reward) throw new Error(untouched.said);
  }
  await settings.provider.prove?.(task, trial, cancel);
}

/** To try the solution costs a sandbox and a run of the tests, so an ordinary wrong fix does not lead to it. */
const mayBeTheSandbox = ({ log, parts }: Graded): boolean =>
  NO_NETWORK.test(log) || DENIED.test(log) || (parts?.pass_to_pass ?? 1) < 1;

/**
 * The makers of SWE tasks run the named tests as root, with a network, and we do not. Throws if this 0 is one that the
 * task's solution gets too. The policy can only prompt that trial, which it has no part in. If the trial fails, the 0 stands.
 */
export async function requirePassable(task: Task, sandbox: AttemptSandbox, graded: Graded): Promise<void> {
  const { findings, settings, cancel } = sandbox;
  if (graded.reward > 0) [findings.hasPassed, findings.unplayable] = [true, null];
  if (findings.hasPassed || task.grader.kind !== "tests" || task.solution === null || !mayBeTheSandbox(graded)) return;
  async function failure(): Promise<string | null> {
    const solved = await score(task, task.solution, settings, cancel);
    // A grader that was interrupted can seem to have timed out.
    cancel.throwIfAborted();
    // A solution that no longer applies says nothing of the sandbox.
    return solved.reward === 0 && !solved.hasScriptFailed ? solved.said : null;
  }
  // Twice, so that one flaky test does not refuse the task.
  const said = await findings.once("failingSolution", async () => (await failure()) && failure()).catch(() => null);
  if (!said || findings.hasPassed) return;
  // Tests that have the network may fare otherwise the next time.
  if (task.network.includes("grading")) findings.forget("failingSolution");
  else findings.unplayable ??= said;
  throw new InfrastructureError("setup_failed", said);
}
