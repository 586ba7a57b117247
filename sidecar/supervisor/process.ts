import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { fchownSync, openSync } from "node:fs";
import { join } from "node:path";
import type { Readable, Writable } from "node:stream";
import { type Command, type CommandResult, OUTPUT_BYTES, SIZE_FD } from "../link/protocol.js";
import { closeAll, exitStatus, Output, openInput, openPipe, type Shell, shellReadingFd3 } from "../system/child.js";
import { orNothing } from "../system/or-nothing.js";

/** The shell writes here before it runs the script, which tells a failed start from a failing script. */
const STARTED_FD = 4;

interface Terminal {
  readonly input: Writable;
  readonly output: Readable;
  readonly sizes: Writable;
}

export interface SupervisedProcess {
  /** Set for an interactive command. */
  readonly terminal?: Terminal | undefined;
  /** Waits for the script itself. What it left in the background lives on. */
  result(): Promise<CommandResult>;
  /** Resolves once none of its processes is left. */
  stop(): Promise<void>;
}

export interface SpawnOptions {
  readonly scratch: string;
  /** It runs the shell. */
  readonly wrapper: readonly string[];
  /** The wrapper gets a pipe to write to, on `INFO_FD`. */
  readonly hasInfoPipe?: boolean;
  readonly shell?: Shell;
  readonly preamble?: string;
  readonly uid?: number | undefined;
  /** The user that the wrapper changes to. */
  readonly streamsOwner?: number | undefined;
  /** A failure before the script is reached counts as the script's. */
  readonly alwaysStarts?: boolean;
}

/** The C library would load what these name into our own programs, which run before the task's. */
const STEERS_LIBC = /^(LD_\w*|MALLOC_\w*|GCONV_PATH|GLIBC_TUNABLES|LOCPATH|NLSPATH)$/;

/** The script sets those itself. */
export function withEnvironment(command: Command, inherited: NodeJS.ProcessEnv = {}): Command {
  const given = Object.entries(inherited).flatMap(([name, value]) => (value ? [[name, value] as const] : []));
  const all = [...given, ...Object.entries(command.env)];
  const exports = all
    .filter(([name]) => STEERS_LIBC.test(name))
    .map(([name, value]) => `export ${name}='${value.replaceAll("'", "'\\''")}'; `);
  const env = Object.fromEntries(all.filter(([name]) => !STEERS_LIBC.test(name)));
  return { ...command, env, script: exports.join("") + command.script };
}

export const killQuietly = (pid: number, signal = "SIGKILL"): void => void orNothing(() => process.kill(pid, signal));

function terminalOf({ stdio }: ChildProcess, output: Readable): Terminal {
  for (const pipe of stdio) pipe?.on("error", () => undefined);
  return { input: stdio[0] as Writable, output, sizes: stdio.at(SIZE_FD) as Writable };
}

/**
 * The supervisor touches no file that a command could have replaced: even `cwd` is entered by the shell. `enderOf`
 * gives the function that ends all that the command starts.
 */
export async function spawnCommand(
  command: Command,
  { scratch, wrapper, hasInfoPipe, shell, preamble = "", uid, streamsOwner = uid, alwaysStarts }: SpawnOptions,
  enderOf: (child: ChildProcess) => Promise<() => Promise<void>>,
): Promise<SupervisedProcess> {
  const { stdin = "", outputBytes = OUTPUT_BYTES } = command;
  const opened = command.isInteractive ? openPipe(scratch) : Output.open(scratch, outputBytes);
  const [stdout, stderr] = await Promise.all([opened, Output.open(scratch, outputBytes)]);
  const fds = [openInput(scratch, stdin), stdout.fd, stderr.fd, openInput(scratch, command.script)];
  // Or it could not open /dev/stderr.
  if (streamsOwner) for (const fd of fds) fchownSync(fd, streamsOwner, uid ?? -1);
  const flags = command.snapshot === "write" ? "w" : "r";
  const snapshot = command.snapshot ? [openSync(join(scratch, command.snapshotOf ?? "snapshot"), flags, 0o600)] : [];
  const opening = `${preamble}echo >&${STARTED_FD}; exec ${STARTED_FD}>&-; cd -- "$1" || exit; shift; `;
  const [program, ...args] = [...wrapper, ...shellReadingFd3(opening, shell), command.cwd];
  const info = hasInfoPipe ? "pipe" : "ignore";
  const child = spawn(program, args, {
    cwd: "/",
    env: command.env,
    detached: true,
    stdio: command.isInteractive
      ? ["pipe", ...fds.slice(1), "pipe", info, "ignore", "pipe"]
      : [...fds, "pipe", info, ...snapshot],
    ...(uid !== undefined && { uid, gid: uid }),
  });
  closeAll([...fds, ...snapshot]);
  await once(child, "spawn");

  const terminal = stdout instanceof Output ? undefined : terminalOf(child, stdout.reader);
  const exited = once(child, "exit").then(([code, signal]) => exitStatus(code, signal));
  const started = new Promise<boolean>((resolve) => {
    const pipe = (child.stdio.at(STARTED_FD) as Readable).on("data", () => resolve(true));
    for (const event of ["close", "error"]) pipe.on(event, () => resolve(false));
  });
  const end = await enderOf(child);

  let stopped = false;
  return {
    terminal,
    async result() {
      const exitCode = await exited;
      const [out, err] = await Promise.all([stdout instanceof Output ? stdout.text() : "", stderr.text()]);
      return { exitCode: alwaysStarts || (await started) ? exitCode : null, stopped, stdout: out, stderr: err };
    },
    async stop() {
      stopped ||= child.exitCode === null && child.signalCode === null;
      await end();
    },
  };
}
