// Tries a task with no model: by its reference solution, and by doing nothing.
import type { Conversation } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { activated } from "../agents/agent.js";
import { beginGrading } from "../graders/index.js";
import { lastWords } from "../sandbox/sandbox.js";
import type { Scored } from "../task/outcome.js";
import { messagesOf } from "../task/prompt.js";
import type { Task } from "../task/task.js";
import { AttemptSandbox, type SandboxSettings } from "./attempt-sandbox.js";
import { gradeWork } from "./grading.js";
import { playSteps, type Round } from "./steps.js";

export interface DryRun {
  /** Null when it could not be set up or graded. */
  readonly reward: number | null;
  readonly detail: string;
  /** The script's standard output. */
  readonly printed?: string | undefined;
  /** The script exited with an error, or was stopped. */
  readonly hasScriptFailed?: boolean;
}

type DryRunSettings = SandboxSettings & { readonly agentTimeoutS: number };

const LOG_CHARS = 500;

function conversationOf(task: Task, reply: string): Conversation {
  const messages = [...messagesOf(task), { role: "assistant", content: reply }].map((message) => ({ ...message }));
  return { kind: "main", branch_reason: null, tools: [], messages };
}

/**
 * The script stands where an agent would, and what it prints is the last reply. Null does nothing. If it is the task's
 * solution, each step gets its own.
 */
export async function dryRun(
  whole: Task,
  given: string | null,
  settings: DryRunSettings,
  cancel: AbortSignal,
): Promise<DryRun> {
  const sandbox = new AttemptSandbox(whole, settings, cancel);
  let printed: string | undefined;
  let log = "";
  let hasScriptFailed = false;

  async function play({ task }: Round, state: unknown): Promise<Scored> {
    const script = given !== null && given === whole.solution ? task.solution : given;
    const timeoutS = task.agent_timeout_s ?? settings.agentTimeoutS;
    await sandbox.enter("agent");
    const ran =
      script === null ? null : await sandbox.current.run(activated(task.activate, script), { stop: cancel, timeoutS });
    await sandbox.enter("grading");

    printed = ran?.stdout;
    const conversation = async (): Promise<Conversation> => conversationOf(task, printed ?? "");
    const changes = await sandbox.collect();
    const graded = await gradeWork(sandbox, { task, outcome: "completed", changes, state, conversation });
    if (!log || graded.reward < 1) log = graded.log.trim().slice(-LOG_CHARS);
    const ending = ran?.stopped ? `was stopped after ${timeoutS} s` : `exited with ${ran?.exitCode}`;
    const failure =
      ran && (ran.stopped || ran.exitCode !== 0) ? `the solution ${ending} (${lastWords(ran)}), and ` : "";
    hasScriptFailed ||= failure !== "";
    return { ...graded, detail: failure + graded.detail };
  }

  try {
    await sandbox.open();
    const { state } = await beginGrading({ task: whole, verifiers: settings.verifiers, cancel });
    const { reward, detail } = await playSteps(whole, sandbox, (round) => play(round, state));
    return { reward, detail: `${detail}\n${log}`.trim(), printed, hasScriptFailed };
  } catch (error) {
    return { reward: null, detail: messageOf(error) };
  } finally {
    await sandbox.close();
  }
}
