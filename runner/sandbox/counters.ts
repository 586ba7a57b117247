// The kernel's counters for a sandbox's cgroup, of either version.
import type { LimitHits } from "./provider.js";

/** By controller. On cgroup v1 each controller has a folder of its own. */
export const COUNTER_FILES = {
  memory: [
    "memory.events",
    "memory.oom_control",
    "memory.failcnt",
    "memory.memsw.failcnt",
    "memory.max_usage_in_bytes",
    "memory.limit_in_bytes",
  ],
  pids: ["pids.events"],
} as const;

/** Shell text that prints each line of those files that exist, after its file's name. It starts no process. */
export const printFiles = (paths: readonly string[]): string =>
  `for file in ${paths.join(" ")}; do [ ! -r "$file" ] || while read -r line; do echo "\${file##*/} $line"; done <"$file"; done`;

/** Where the files can be, for the cgroup at `group` in the hierarchies that are mounted under `root`. */
export const counterPaths = (root = "/sys/fs/cgroup", group = ""): string[] =>
  Object.entries(COUNTER_FILES).flatMap(([controller, names]) =>
    [root, `${root}/${controller}`].flatMap((top) => names.map((name) => `${top}${group}/${name}`)),
  );

/** The words of each line that `printFiles` printed for this file. */
export const rowsOf = (lines: readonly string[], file: string): string[][] =>
  lines.map((line) => line.trim().split(/\s+/)).flatMap(([name, ...row]) => (name === file ? [row] : []));

/** Takes one cgroup's readings in turn, since the kernel counts kills for its limit and for its machine's as one. */
export class Counters {
  private memory = 0;
  private hostKills = 0;
  private processes = 0;
  private timesAtLimit = 0;
  private wasJustAtLimit = false;

  /** `lines` are as `printFiles` prints them. No count ever falls. */
  read(lines: readonly string[]): LimitHits & { readonly hostKills: number } {
    const counter = (file: string, key: string): number =>
      Number(rowsOf(lines, file).find(([name]) => name === key)?.[1] ?? 0);
    const value = (file: string): number => Number(rowsOf(lines, file)[0]?.[0] ?? 0);
    const limit = value("memory.limit_in_bytes");
    const timesAtLimit =
      counter("memory.events", "oom") +
      value("memory.failcnt") +
      value("memory.memsw.failcnt") +
      Number(limit > 0 && value("memory.max_usage_in_bytes") >= 0.99 * limit);
    const kills = counter("memory.events", "oom_kill") + counter("memory.oom_control", "oom_kill");

    const added = Math.max(kills - this.memory - this.hostKills, 0);
    const isAtLimit = timesAtLimit > this.timesAtLimit;
    // A limit that was met long ago explains no kill, but a reading can fall between the limit and its kill.
    if (isAtLimit || this.wasJustAtLimit) this.memory += added;
    else this.hostKills += added;
    this.wasJustAtLimit = isAtLimit;
    this.timesAtLimit = Math.max(timesAtLimit, this.timesAtLimit);
    this.processes = Math.max(counter("pids.events", "max"), this.processes);
    return { memory: this.memory, hostKills: this.hostKills, processes: this.processes };
  }
}
