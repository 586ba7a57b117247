// A guest's memory, as a real cgroup.
import { mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ownedName } from "../../../../common/leftovers.js";
import { findCgroupParents } from "../../../../runner/sandbox/kinds/local/cgroup.js";
import { eventually } from "../../../support/cli.js";

const parents = await findCgroupParents();
export const CAN_LIMIT_MEMORY = parents !== null;

export function limitMemory(megabytes) {
  const folder = join(parents.memory, ownedName());
  const [limit, swap, events] =
    parents.version === 1
      ? ["memory.limit_in_bytes", "memory.swappiness", "memory.oom_control"]
      : ["memory.max", "memory.swap.max", "memory.events"];
  mkdirSync(folder);
  writeFileSync(join(folder, limit), String(megabytes * 2 ** 20));
  writeFileSync(join(folder, swap), "0");
  return {
    /** Runs its arguments in the cgroup. */
    wrapper: ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', join(folder, "cgroup.procs")],
    hasKilled: () => /^oom_kill [1-9]/m.test(readFileSync(join(folder, events), "utf8")),
    remove: () => eventually(() => rmdirSync(folder)),
  };
}
