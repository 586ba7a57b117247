import { mkdir, rmdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { codeOf } from "../../../../common/errors.js";
import { readOrEmpty } from "../../../../common/files.js";
import { ownedName, removeLeftovers } from "../../../../common/leftovers.js";
import { retry } from "../../../../common/retry.js";
import { COUNTER_FILES, Counters } from "../../counters.js";
import type { LimitHits } from "../../provider.js";

const ROOT = "/sys/fs/cgroup";

export interface CgroupLimits {
  readonly memoryMb: number;
  readonly maxProcesses: number;
}

/** Where new groups go. In version 2 all controllers share one folder. */
export interface CgroupParents {
  readonly version: 1 | 2;
  readonly memory: string;
  readonly pids: string;
  /** A group here gives each sandbox an equal share, so that a busy one cannot time out its neighbour's tests. */
  readonly cpu?: string;
}

/** In version 1, under our own groups. In version 2, under our own or its parent, whichever hands controllers down. */
export async function findCgroupParents(): Promise<CgroupParents | null> {
  const membership = await readOrEmpty("/proc/self/cgroup");
  const own = (controller: string): string | undefined =>
    membership.match(new RegExp(`^\\d+:${controller}(?:,cpuacct)?:(.*)$`, "m"))?.[1];
  const [memory, pids, cpu, unified] = ["memory", "pids", "cpu", ""].map(own);
  if (memory && pids)
    return {
      version: 1,
      memory: join(ROOT, "memory", memory),
      pids: join(ROOT, "pids", pids),
      ...(cpu && { cpu: join(ROOT, "cpu", cpu) }),
    };

  for (const path of unified ? [unified, dirname(unified)] : []) {
    const folder = join(ROOT, path);
    const controllers = (await readOrEmpty(join(folder, "cgroup.subtree_control"))).split(/\s+/);
    if (controllers.includes("memory") && controllers.includes("pids"))
      return { version: 2, memory: folder, pids: folder };
  }
  return null;
}

export async function removeLeftoverCgroups({ memory, pids, cpu = pids }: CgroupParents): Promise<void> {
  for (const parent of new Set([memory, pids, cpu])) await removeLeftovers(parent, rmdir);
}

/** One sandbox's memory and process limits, and the kernel's own count of when they were hit. */
export class Cgroup {
  private readonly memory: string;
  private readonly pids: string;
  private readonly folders: ReadonlySet<string>;
  private readonly isV1: boolean;
  private readonly counters = new Counters();

  constructor(parents: CgroupParents) {
    const name = ownedName();
    this.memory = join(parents.memory, name);
    this.pids = join(parents.pids, name);
    this.folders = new Set([this.memory, this.pids, join(parents.cpu ?? parents.pids, name)]);
    this.isV1 = parents.version === 1;
  }

  async enclose(pid: number, { memoryMb, maxProcesses }: CgroupLimits): Promise<void> {
    const set = (folder: string, file: string, value: number): Promise<void> =>
      writeFile(join(folder, file), String(value));
    const bytes = memoryMb * 2 ** 20;
    for (const folder of this.folders) await mkdir(folder);
    await set(this.memory, this.isV1 ? "memory.limit_in_bytes" : "memory.max", bytes);
    // These files exist only where the kernel accounts for swap.
    await (this.isV1 ? set(this.memory, "memory.swappiness", 0) : set(this.memory, "memory.swap.max", 0)).catch(
      () => undefined,
    );
    await set(this.pids, "pids.max", maxProcesses);
    for (const folder of this.folders) await set(folder, "cgroup.procs", pid);
  }

  async hits(): Promise<LimitHits> {
    const lines: string[] = [];
    for (const controller of ["memory", "pids"] as const)
      for (const name of COUNTER_FILES[controller])
        for (const line of (await readOrEmpty(join(this[controller], name))).trim().split("\n"))
          lines.push(`${name} ${line}`);
    return this.counters.read(lines);
  }

  /** A group stays busy for a moment after its last process is killed. */
  async remove(): Promise<void> {
    const when = (error: unknown): boolean => codeOf(error) === "EBUSY";
    for (const folder of this.folders)
      await retry(() => rmdir(folder), { restsMs: [10], forMs: 10_000, when }).catch(() => undefined);
  }
}
