import type { LimitHits } from "./provider.js";

/** Tells kills for a cgroup's own memory limit from those for its machine's. The kernel counts both as `oom_kill`. */
export class MemoryKills {
  private memory = 0;
  private hostKills = 0;
  private timesAtLimit = 0;
  private wasJustAtLimit = false;

  /**
   * Takes each reading in turn. `timesAtLimit` is `oom` in `memory.events`, or on cgroup v1 the sum of the `failcnt`s.
   * A kill is the group's own only if that has risen too, since a limit that it met long ago explains nothing.
   */
  sort(kills: number, timesAtLimit: number): Required<Pick<LimitHits, "memory" | "hostKills">> {
    const isAtLimit = timesAtLimit > this.timesAtLimit;
    const added = Math.max(kills - this.memory - this.hostKills, 0);
    // A reading can fall between the limit and its kill.
    if (isAtLimit || this.wasJustAtLimit) this.memory += added;
    else this.hostKills += added;
    this.wasJustAtLimit = isAtLimit;
    this.timesAtLimit = Math.max(timesAtLimit, this.timesAtLimit);
    return { memory: this.memory, hostKills: this.hostKills };
  }
}
