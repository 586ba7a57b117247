import { existsSync } from "node:fs";
import { constants } from "node:os";

/**
 * The command line that runs the shell text on descriptor 3. An argument would be capped at 128 KiB, and would let
 * a `pkill -f` inside the text match its own shell. `cat` is not taken from the PATH, which can lead into the work folder.
 */
export function shellReadingFd3(preamble = ""): [string, ...string[]] {
  const shell = ["/bin/bash", "/usr/bin/bash"].find((path) => existsSync(path)) ?? "/bin/sh";
  return [shell, "-c", `__script=$(command -p cat <&3) || exit; exec 3<&-; ${preamble}eval "$__script"`, "shell"];
}

/** A signal is reported as shells do it. */
export function exitStatus(code: number | null, signal: NodeJS.Signals | null): number {
  return code ?? 128 + (signal ? constants.signals[signal] : 0);
}
