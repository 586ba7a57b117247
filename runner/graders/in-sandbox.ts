// What the graders that run a command in the sandbox share.
import type { CommandResult } from "../../sidecar/link/protocol.js";
import { logOf, type RunOptions, started } from "../sandbox/sandbox.js";
import type { TaskFiles } from "../task/fields.js";
import type { Grade, GradingJob } from "./grader.js";

const WRITE_TIMEOUT_S = 60;

export interface GraderCommand {
  readonly command: string;
  readonly files: TaskFiles;
  readonly timeout_s: number;
}

/** Writes the files and runs the command. Gives a grade of 0 when the agent can have kept it from ending. */
export async function runInSandbox(
  { command, files, timeout_s: timeoutS }: GraderCommand,
  { sandbox, cancel }: Pick<GradingJob, "sandbox" | "cancel">,
  more: Pick<RunOptions, "env" | "stdin" | "outputBytes"> = {},
): Promise<CommandResult | Grade> {
  const written = started(await sandbox.writeFiles(files, cancel, { timeoutS: WRITE_TIMEOUT_S }));
  if (written.exitCode !== 0)
    return { reward: 0, verdict: "the work folder could not take the grader's files", log: logOf(written) };

  const result = started(await sandbox.run(command, { ...more, stop: cancel, timeoutS, asInit: true }));
  return result.stopped
    ? { reward: 0, verdict: `the grader was stopped after ${timeoutS} s`, log: logOf(result) }
    : result;
}
