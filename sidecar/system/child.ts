// What a child process is started with: a shell, and standard streams that are real files and pipes. Node would give it
// sockets, on which `> /dev/stderr` fails.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { closeSync, constants, existsSync, openSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import * as os from "node:os";
import { join } from "node:path";
import { setImmediate, setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { orNothing } from "./or-nothing.js";

const CLOSES_AT_EXEC = 0o2000000;
const DRAIN_MS = 100;
const FIFOS_AT_ONCE = 24;

/** A descriptor that reads this text from a file with no name. */
export function openInput(folder: string, text: string): number {
  const path = join(folder, randomUUID());
  try {
    writeFileSync(path, text, { mode: 0o400 });
    return openSync(path, "r");
  } finally {
    rmSync(path, { force: true });
  }
}

let fifos: Promise<string[]> = Promise.resolve([]);

/** Makes named pipes unless some are left. Node needs a program for that, so it is asked for many at once. */
export function stockFifos(folder: string): Promise<string[]> {
  fifos = fifos
    .catch(() => [])
    .then(async (left) => {
      if (left.length > 0) return left;
      const paths = Array.from({ length: FIFOS_AT_ONCE }, () => join(folder, randomUUID()));
      await promisify(execFile)("mkfifo", ["-m", "600", ...paths]).catch((error: Error) => {
        // The program tells a full disk only in words.
        throw /no space left on device/i.test(error.message) ? Object.assign(error, { code: "ENOSPC" }) : error;
      });
      return paths;
    });
  return fifos;
}

async function takeFifo(folder: string): Promise<string> {
  return (await stockFifos(folder)).pop() ?? takeFifo(folder);
}

/** The descriptor is for the child to write to. */
export async function openPipe(folder: string): Promise<{ fd: number; reader: Socket }> {
  const path = await takeFifo(folder);
  const readEnd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const fd = openSync(path, constants.O_WRONLY);
  rmSync(path);
  const reader = new Socket({ fd: readEnd, readable: true, writable: false });
  return { fd, reader: reader.on("error", () => reader.destroy()) };
}

/** A pipe that keeps the last `limit` bytes written to it. */
export class Output {
  private readonly chunks: Buffer[] = [];
  private kept = 0;
  private total = 0;
  private readonly closed: Promise<unknown>;

  private constructor(
    /** For the child. The caller closes it after spawning. */
    readonly fd: number,
    reader: Socket,
    private readonly limit: number,
  ) {
    this.closed = new Promise((resolve) => reader.once("close", resolve));
    reader.on("data", (chunk: Buffer) => this.keep(chunk));
  }

  static async open(folder: string, limit: number): Promise<Output> {
    const { fd, reader } = await openPipe(folder);
    return new Output(fd, reader, limit);
  }

  /** Call it after the writer's exit. It does not wait for a background process that still holds the pipe. */
  async text(): Promise<string> {
    await Promise.race([this.closed, setTimeout(DRAIN_MS).then(() => setImmediate())]);
    const tail = Buffer.concat(this.chunks).subarray(-this.limit);
    const cut = this.total - tail.length;
    return (cut > 0 ? `[${cut} earlier bytes were cut]\n` : "") + tail.toString();
  }

  private keep(chunk: Buffer): void {
    this.chunks.push(chunk);
    this.kept += chunk.length;
    this.total += chunk.length;
    // Trimmed in batches, so that many tiny writes cost neither memory nor quadratic time.
    if (this.kept < 2 * this.limit && this.chunks.length < 4096) return;
    const tail = Buffer.concat(this.chunks.splice(0)).subarray(-this.limit);
    this.chunks.push(tail);
    this.kept = tail.length;
  }
}

export function closeAll(fds: readonly number[]): void {
  for (const fd of fds) closeSync(fd);
}

/** A descriptor that the runner was started with would otherwise reach every command. Node's own close at `exec`. */
export function closeInherited(): void {
  const isInherited = (fd: number): boolean => {
    const flags = orNothing(() => readFileSync(`/proc/self/fdinfo/${fd}`, "utf8"))?.match(/^flags:\s+(\d+)/m)?.[1];
    return fd > 2 && flags !== undefined && (Number.parseInt(flags, 8) & CLOSES_AT_EXEC) === 0;
  };
  closeAll(readdirSync("/proc/self/fd").map(Number).filter(isInherited));
}

export const BASHES = ["/bin/bash", "/usr/bin/bash"];

export interface Shell {
  readonly program: readonly [string, ...string[]];
  /** Shell text that comes before all else. */
  readonly prelude?: string;
}

const usualShell = (): Shell => ({ program: [BASHES.find((path) => existsSync(path)) ?? "/bin/sh"] });

/**
 * The command line that runs the shell text on descriptor 3. An argument would be capped at 128 KiB, and would let
 * a `pkill -f` inside the text match its own shell. `cat` is not taken from the PATH, which can lead into the work folder.
 */
export function shellReadingFd3(preamble = "", { program, prelude = "" } = usualShell()): [string, ...string[]] {
  return [
    ...program,
    "-c",
    `${prelude}__script=$(command -p cat <&3) || exit; exec 3<&-; ${preamble}eval "$__script"`,
    "shell",
  ];
}

/** A signal is reported as shells do it. */
export function exitStatus(code: number | null, signal: NodeJS.Signals | null): number {
  return code ?? 128 + (signal ? os.constants.signals[signal] : 0);
}
