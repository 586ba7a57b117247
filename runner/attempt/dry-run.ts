// Tries a task with no model: by its reference solution, and by doing nothing.
import type { Conversation } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { activated } from "../agents/agent.js";
import { beginGrading } from "../graders/index.js";
import { lastWords } from "../sandbox/sandbox.js";
import { messagesOf } from "../task/prompt.js";
import type { Task } from "../task/task.js";
import { AttemptSandbox, type SandboxSettings } from "./attempt-sandbox.js";
import { gradeWork } from "./grading.js";

export interface DryRun {
  /** Null when it could not be set up or graded. */
  readonly reward: number | null;
  readonly detail: string;
  /** The script's standard output. */
  readonly printed?: string | undefined;
}

type DryRunSettings = SandboxSettings & { readonly agentTimeoutS: number };

const LOG_CHARS = 500;

function conversationOf(task: Task, reply: string): Conversation {
  const messages = [...messagesOf(task), { role: "assistant", content: reply }].map((message) => ({ ...message }));
  return { kind: "main", branch_reason: null, tools: [], messages };
}

/** The script stands where an agent would, and what it prints is the last reply. Null does nothing. */
export async function dryRun(
  task: Task,
  script: string | null,
  settings: DryRunSettings,
  cancel: AbortSignal,
): Promise<DryRun> {
  const sandbox = new AttemptSandbox(task, settings, cancel);
  const timeoutS = task.agent_timeout_s ?? settings.agentTimeoutS;
  try {
    await sandbox.open();
    const { state } = await beginGrading({ task, verifiers: settings.verifiers, cancel });
    await sandbox.enter("agent");
    const ran =
      script === null ? null : await sandbox.current.run(activated(task.activate, script), { stop: cancel, timeoutS });
    await sandbox.enter("grading");

    const conversation = async (): Promise<Conversation> => conversationOf(task, ran?.stdout ?? "");
    const changes = await sandbox.collect();
    const work = { task, outcome: "completed", changes, state, conversation } as const;
    const { reward, detail, log } = await gradeWork(sandbox, work);
    const ending = ran?.stopped ? `was stopped after ${timeoutS} s` : `exited with ${ran?.exitCode}`;
    const failure =
      ran && (ran.stopped || ran.exitCode !== 0) ? `the solution ${ending} (${lastWords(ran)}), and ` : "";
    return { reward, detail: `${failure}${detail}\n${log.trim().slice(-LOG_CHARS)}`.trim(), printed: ran?.stdout };
  } catch (error) {
    return { reward: null, detail: messageOf(error) };
  } finally {
    await sandbox.close();
  }
}
