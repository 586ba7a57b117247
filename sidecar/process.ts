import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { type Command, type CommandResult, INFO_FD, type SupervisorConfig } from "./protocol.js";
import { exitStatus, shellReadingFd3 } from "./shell.js";
import { closeAll, Output, openInput } from "./stdio.js";

const OUTPUT_BYTES = 1024 * 1024;
/** The shell writes here before it runs the script, which tells a failed start from a failing script. */
const STARTED_FD = 4;

export interface SupervisedProcess {
  /** Waits for the script itself. What it left in the background lives on. */
  result(): Promise<CommandResult>;
  /** Resolves once none of its processes is left. */
  stop(): Promise<void>;
}

/** The first process of a PID namespace becomes a zombie only after all the others have gone. */
function hasEnded(pid: number): boolean {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    return "ZX".includes(stat.charAt(stat.lastIndexOf(")") + 2));
  } catch {
    return true;
  }
}

async function endNamespace(initPid: number): Promise<void> {
  if (hasEnded(initPid)) return;
  try {
    process.kill(initPid, "SIGKILL");
  } catch {
    // It ended just now.
  }
  while (!hasEnded(initPid)) await sleep(2);
}

/** The supervisor touches no file that a command could have replaced: even `cwd` is entered by the shell. */
export async function startProcess(
  command: Command,
  { scratch, wrapper, initWrapper }: SupervisorConfig,
): Promise<SupervisedProcess> {
  const [stdout, stderr] = await Promise.all([Output.open(scratch, OUTPUT_BYTES), Output.open(scratch, OUTPUT_BYTES)]);
  const fds = [openInput(scratch, command.stdin), stdout.fd, stderr.fd, openInput(scratch, command.script)];
  const preamble = `echo >&${STARTED_FD}; exec ${STARTED_FD}>&-; cd -- "$1" || exit; shift; `;
  const [program, ...args] = [...(command.asInit ? initWrapper : wrapper), ...shellReadingFd3(preamble), command.cwd];
  const child = spawn(program, args, { cwd: "/", env: command.env, detached: true, stdio: [...fds, "pipe", "pipe"] });
  closeAll(fds);
  await once(child, "spawn");

  const pipe = (fd: number): Readable => child.stdio.at(fd) as Readable;
  const exited = once(child, "exit").then(([code, signal]) => exitStatus(code, signal));
  const started = new Promise<boolean>((resolve) => {
    pipe(STARTED_FD).on("data", () => resolve(true));
    for (const event of ["close", "error"]) pipe(STARTED_FD).on(event, () => resolve(false));
  });
  const initPid = Number((await text(pipe(INFO_FD))).match(/"child-pid": *(\d+)/)?.[1]);

  let stopped = false;
  return {
    async result() {
      const exitCode = await exited;
      const [out, err] = await Promise.all([stdout.text(), stderr.text()]);
      return { exitCode: (await started) ? exitCode : null, stopped, stdout: out, stderr: err };
    },
    async stop() {
      stopped ||= child.exitCode === null && child.signalCode === null;
      if (initPid > 1) await endNamespace(initPid);
    },
  };
}
