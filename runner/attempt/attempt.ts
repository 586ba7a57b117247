// One try at an episode, from top to bottom. blame.ts decides which failures are the policy's.
import type { GraderState } from "../graders/grader.js";
import { commandOf } from "../graders/guards/readiness.js";
import { beginGrading } from "../graders/index.js";
import { logOf } from "../sandbox/sandbox.js";
import { agentWorkOf } from "../task/episodes.js";
import type { AttemptResult, Graded, Score, Scored } from "../task/outcome.js";
import type { Stage } from "../task/stages.js";
import type { Task } from "../task/task.js";
import { AttemptSandbox } from "./attempt-sandbox.js";
import { AttemptSession } from "./attempt-session.js";
import { blameFailure, judgeAgent } from "./blame.js";
import { gradeWork } from "./grading.js";
import type { AttemptControl, AttemptJob, AttemptSettings, LeasedControl } from "./job.js";
import { proveEnvironment, requirePassable } from "./proof.js";
import { parseAgentResult, runAgent } from "./run-agent.js";
import { playSteps, type Round } from "./steps.js";

/** The store does not keep a task, and an exit status alone does not say what was tested. */
const silentFailure = ({ grader }: Task, reward: number): string =>
  grader.kind === "command" && reward === 0 ? `The grader printed nothing. Its command is:\n${commandOf(grader)}` : "";

/** A failure is a result too. When this settles, the session is closed and the sandbox is gone. */
export async function runAttempt(
  job: AttemptJob,
  control: AttemptControl | LeasedControl,
  settings: AttemptSettings,
): Promise<AttemptResult> {
  const { task } = job;
  const { cancel } = control;
  const session = new AttemptSession(job, control);
  const sandbox = new AttemptSandbox(task, settings, cancel);
  const attempt = { job, settings, session, sandbox };
  const logs: AttemptResult["logs"] = {};
  const stageMs: AttemptResult["stageMs"] = {};
  let agentResult: AttemptResult["agentResult"] = null;
  let work: AttemptResult["work"] = null;
  let refusal: string | null = null;
  let stage: Stage = "setup";
  let place: Stage = stage;

  /** Waits for a place in the stage, or in the one given, and times its work. */
  async function during<T>(next: Stage, act: () => Promise<T>, nextPlace = next): Promise<T> {
    if (nextPlace !== place) await control.enter(nextPlace);
    [stage, place] = [next, nextPlace];
    cancel.throwIfAborted();
    await sandbox.enter(next);
    const startedAt = performance.now();
    const result = await act().finally(() => {
      stageMs[next] = (stageMs[next] ?? 0) + Math.round(performance.now() - startedAt);
    });
    cancel.throwIfAborted();
    return result;
  }

  async function playRound({ task, isFirst, isLast, joinLog }: Round, { tools, state }: GraderState): Promise<Scored> {
    // The first step has shown that the agent fits the model, and a process that it left must not seem to show otherwise.
    const round = {
      ...attempt,
      job: { ...job, task },
      isLaterStep: !isFirst,
      hasNextStep: !isLast,
      settings: isFirst ? settings : { ...settings, toolRefusal: null },
    };
    const { outcome, score } = await during("agent", async () => {
      const run = await runAgent(round, tools);
      logs.agent = joinLog(logs.agent, logOf(run.process));
      agentResult = parseAgentResult(run.process.stdout);
      refusal = run.refusal;
      const judged = await judgeAgent(round, run);
      if (isLast) session.requireWholeReplay();
      return judged;
    });
    if (score) return score;

    const grade = async (): Promise<Graded> => {
      const changes = await sandbox.collect();
      work = agentWorkOf(job.task, outcome, Array.isArray(changes) ? changes : null);
      const conversation = () => session.conversation();
      const graded = await gradeWork(sandbox, { task, outcome, changes, state, conversation });
      await requirePassable(task, sandbox, graded);
      return graded;
    };
    // Attempts that went back from a place in grading to one among the agents could wait for each other for ever.
    const { log, ...graded } = await during("grading", grade, isLast ? "grading" : "agent");
    logs.grading = joinLog(logs.grading, log || silentFailure(task, graded.reward));
    return graded;
  }

  async function throughStages(): Promise<Score> {
    const begun = await during("setup", async () => {
      await session.open(settings);
      await sandbox.open();
      await proveEnvironment(task, settings, cancel);
      return beginGrading({ task, verifiers: settings.verifiers, cancel });
    });
    const score = await playSteps(task, sandbox, (round) => playRound(round, begun));
    // A task's steps can end early.
    session.requireWholeReplay();
    return score;
  }

  try {
    const score = await throughStages().catch((error) => blameFailure(attempt, stage, error));
    const ending = await session.rewardAndFinalize(score);
    const { setupLog: setup } = sandbox;
    const allLogs = setup === undefined ? logs : { setup, ...logs };
    return { ...ending, agentResult, work, logs: allLogs, stageMs, ...(refusal !== null && { refusal }) };
  } finally {
    await sandbox.close();
  }
}
