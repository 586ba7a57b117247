import type { Duplex } from "node:stream";
import { addAbortSignal } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { InfrastructureError } from "../../outcome.js";
import type { LimitHits } from "../provider.js";
import { ATTACH_COMMAND, type Box, SandboxGone } from "../remote/backend.js";
import type { Cluster } from "./cluster.js";
import { exec } from "./exec.js";
import { endingOf, limitHitsOf, type Pod } from "./status.js";

const COUNTERS_TIMEOUT_MS = 10_000;
const REMOVAL_TIMEOUT_MS = 30_000;
const REMOVAL_POLL_MS = 500;

/** The kernel's counters, on either cgroup version. It runs as root, so it calls no program from the image's PATH. */
const PRINT_COUNTERS = [
  "/bin/sh",
  "-c",
  `for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control /proc/[0-9]*/io; do
     while read -r line; do echo "$line"; done <"$file"
   done 2>/dev/null; echo end`,
];

/** Resolves to whether they went in time. They do not while their node is unreachable. */
export async function waitUntilGone(areGone: () => Promise<boolean>): Promise<boolean> {
  const deadline = performance.now() + REMOVAL_TIMEOUT_MS;
  while (!(await areGone())) {
    if (performance.now() > deadline) return false;
    await sleep(REMOVAL_POLL_MS);
  }
  return true;
}

export class PodBox implements Box {
  /** Kept, since a cluster can collect a pod that has ended. */
  private lastSeen: Pod | undefined;
  private oomKills = 0;
  private hasCountedSetup = false;

  constructor(
    private readonly cluster: Cluster,
    private readonly name: string,
    private readonly diskMb: number,
  ) {}

  async dial(signal: AbortSignal): Promise<Duplex> {
    const ending = await this.ending();
    if (ending) throw new SandboxGone(`its pod has ended: ${ending}`);
    return exec(this.cluster, this.name, ATTACH_COMMAND, signal);
  }

  /** The first call comes between setup and the agent. */
  async limitHits(): Promise<LimitHits> {
    const hasEnded = await this.ending().catch(() => null);
    // A status shows no process that was killed in a container which lived on, as on cgroup v1.
    const counted = hasEnded ? undefined : await this.readCounters().catch(() => undefined);
    this.oomKills = counted?.oomKills ?? this.oomKills;
    // Eviction lags by up to a minute, so one that setup has earned would look like the agent's.
    if (!this.hasCountedSetup && !counted) throw new Error("the pod's counters could not be read after its setup");
    if (!this.hasCountedSetup && counted && counted.writtenBytes > this.diskMb * 2 ** 20)
      throw new InfrastructureError("setup_failed", `setup wrote more than --disk-mb ${this.diskMb}`);
    this.hasCountedSetup = true;
    const { memory = 0, disk = 0 } = this.lastSeen ? limitHitsOf(this.lastSeen) : {};
    return { memory: Math.max(memory, this.oomKills), disk, processes: 0 };
  }

  async destroy(): Promise<void> {
    await this.cluster.deletePod(this.name);
    if (!(await waitUntilGone(async () => (await this.cluster.readPod(this.name)) === null)))
      throw new Error(`the node of the pod ${this.name} has not stopped it in ${REMOVAL_TIMEOUT_MS / 1000} s`);
  }

  private async ending(): Promise<string | null> {
    const pod = await this.cluster.readPod(this.name);
    this.lastSeen = pod ?? this.lastSeen;
    return pod ? endingOf(pod) : "it was deleted";
  }

  private async readCounters(): Promise<{ oomKills: number; writtenBytes: number }> {
    const timeout = AbortSignal.timeout(COUNTERS_TIMEOUT_MS);
    const printed = await text(addAbortSignal(timeout, await exec(this.cluster, this.name, PRINT_COUNTERS, timeout)));
    const sum = (counter: string): number =>
      [...printed.matchAll(new RegExp(`^${counter}:? (\\d+)$`, "gm"))].reduce((all, [, n]) => all + Number(n), 0);
    // A process's count includes the children that it has waited for.
    return { oomKills: sum("oom_kill"), writtenBytes: sum("write_bytes") - sum("cancelled_write_bytes") };
  }
}
