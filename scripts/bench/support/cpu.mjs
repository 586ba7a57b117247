// What the kernel has counted for a process and all below it.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";

const MS_PER_TICK = 1000 / Number(execFileSync("getconf", ["CLK_TCK"]));

function statOf(path) {
  const text = readFileSync(`/proc/${path}/stat`, "utf8");
  const fields = text.slice(text.lastIndexOf(") ") + 2).split(" ");
  const [user, system, childrenUser, childrenSystem] = fields.slice(11, 15).map((ticks) => ticks * MS_PER_TICK);
  return { parent: Number(fields[1]), ownMs: user + system, endedChildrenMs: childrenUser + childrenSystem };
}

function unlessEnded(read) {
  try {
    return [read()];
  } catch (error) {
    if (error.code === "ENOENT" || error.code === "ESRCH") return [];
    throw error;
  }
}

function partOf(pid) {
  if (readlinkSync(`/proc/${pid}/ns/pid`) === readlinkSync("/proc/self/ns/pid")) return "host";
  return readFileSync(`/proc/${pid}/cmdline`, "utf8").endsWith("/agent.mjs\0") ? "agent" : "sidecar";
}

/** Milliseconds of all threads, in the kernel too. `hostMs` is outside sandboxes, and `allMs` leaves out only the agents. */
export function cpuOf(root) {
  const pids = readdirSync("/proc").map(Number).filter(Boolean);
  const stats = new Map(pids.flatMap((pid) => unlessEnded(() => [pid, statOf(pid)])));
  const isBelow = (pid) => pid === root || (stats.has(pid) && isBelow(stats.get(pid).parent));
  const spent = { host: 0, sidecar: 0, agent: 0 };
  for (const [pid, { ownMs, endedChildrenMs }] of stats)
    if (isBelow(pid)) for (const part of unlessEnded(() => partOf(pid))) spent[part] += ownMs + endedChildrenMs;
  return { hostMs: spent.host, allMs: spent.host + spent.sidecar, mainMs: statOf(`${root}/task/${root}`).ownMs };
}
