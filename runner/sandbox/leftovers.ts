// Marks bubblewrap's processes with their runner, and ends those that have outlived it.

import { readdir, readFile } from "node:fs/promises";
import { leftoverTest, ownedName } from "../../common/leftovers.js";

const MARK_OPTION = "--unsetenv";

/** Bubblewrap's first arguments. They change nothing, and show in the list of processes. */
export const processMark = (): string[] => [MARK_OPTION, ownedName()];

/**
 * If its runner dies while bubblewrap starts, the half that it has forked waits for the other for ever.
 * Gives the number that were ended.
 */
export async function endLeftoverProcesses(): Promise<number> {
  const isLeftover = leftoverTest();
  let ended = 0;
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    try {
      const [, option, name = ""] = (await readFile(`/proc/${pid}/cmdline`, "utf8")).split("\0");
      if (option === MARK_OPTION && isLeftover(name) && process.kill(Number(pid), "SIGKILL")) ended++;
    } catch {
      // It has ended, or is another user's.
    }
  }
  return ended;
}
