import { spawn } from "node:child_process";
import { once } from "node:events";
import { tmpdir } from "node:os";
import { Stopwatch } from "../link/stopwatch.js";
import { exitStatus, shellReadingFd3 } from "../system/shell.js";
import { closeAll, Output, openInput } from "../system/stdio.js";

export const MAX_OUTPUT_BYTES = 10_000;

export const runBash = (command: string, timeoutS: number): Promise<string> =>
  runProgram(shellReadingFd3(), command, timeoutS);

/** Runs a program that reads `source` from descriptor 3, and words the result for the model. */
export async function runProgram(
  [program, ...args]: [string, ...string[]],
  source: string,
  timeoutS: number,
): Promise<string> {
  const output = await Output.open(tmpdir(), MAX_OUTPUT_BYTES);
  const script = openInput(tmpdir(), source);
  const child = spawn(program, args, { detached: true, stdio: ["ignore", output.fd, output.fd, script] });
  closeAll([output.fd, script]);

  let timedOut = false;
  const watch = new Stopwatch(timeoutS * 1000, () => {
    timedOut = true;
    if (child.pid) process.kill(-child.pid, "SIGKILL");
  });
  const [code, signal] = await once(child, "exit").finally(() => watch.stop());

  const printed = (await output.text()).replace(/\n$/, "");
  const ending = timedOut ? `[stopped after ${timeoutS} s]` : `[exit status ${exitStatus(code, signal)}]`;
  return printed ? `${printed}\n${ending}` : ending;
}
