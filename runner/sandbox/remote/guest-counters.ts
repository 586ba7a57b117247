// A sandbox's limit hits, read by a service's root daemon, which outlives the supervisor.
import { Counters, counterPaths, printFiles } from "../counters.js";
import type { LimitHits } from "../provider.js";

const TIMEOUT_MS = 20_000;
const TRIES = 3;

/** The daemon starts all its commands in one cgroup, so this one's is the supervisor's. */
const PRINT_COUNTERS = `group=; while IFS=: read -r _ controllers path; do
  case $controllers in memory) group=$path; break ;; "") group=$path ;; esac
done </proc/self/cgroup
${printFiles(counterPaths("/sys/fs/cgroup", '"$group"'))}`;

/** `run` gives what a root shell printed, or null if a signal ended it. */
export function guestCounters(
  run: (script: string, signal: AbortSignal) => Promise<string | null>,
): () => Promise<LimitHits> {
  const counters = new Counters();
  let readersKilled = 0;
  return async () => {
    let printed: string | null = null;
    for (let tries = 0; printed === null && tries < TRIES; tries++)
      printed = await run(PRINT_COUNTERS, AbortSignal.timeout(TIMEOUT_MS));
    // The kernel kills root's shell every time only when not even that fits in memory.
    if (printed === null) readersKilled++;
    const { memory, hostKills, processes } = counters.read(printed?.split("\n") ?? []);
    // The machine whose kernel counts these is the sandbox itself.
    return { memory: memory + hostKills + readersKilled, processes };
  };
}
