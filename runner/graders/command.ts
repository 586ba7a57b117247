import type { CommandResult } from "../../sidecar/protocol.js";
import { logOf } from "../sandbox/sandbox.js";
import type { Grade, Grader } from "./grader.js";

const WRITE_TIMEOUT_S = 60;

function grade(reward: number, verdict: string, result: CommandResult): Grade {
  if (result.exitCode === null && !result.stopped)
    throw new Error(`its command could not be started: ${logOf(result)}`);
  return { reward, verdict, log: logOf(result) };
}

/** Writes the grader's files, and gives 1 if its command exits with 0. */
export const gradeByCommand: Grader = async ({ grader }, sandbox, cancel) => {
  const written = await sandbox.writeFiles(grader.files, cancel, { timeoutS: WRITE_TIMEOUT_S });
  if (written.exitCode !== 0) return grade(0, "the work folder could not take the grader's files", written);

  const result = await sandbox.run(grader.command, { stop: cancel, timeoutS: grader.timeout_s, asInit: true });
  if (result.stopped) return grade(0, `the grader was stopped after ${grader.timeout_s} s`, result);
  return grade(result.exitCode === 0 ? 1 : 0, `the grader exited with ${result.exitCode}`, result);
};
