import { availableParallelism } from "node:os";
import type { ValuesOf } from "../../common/setting.js";
import type { TaskCheck } from "../task/task.js";
import type { SANDBOX } from "./settings.js";

/** A task that gets less than it asks for can fail whatever the policy does. */
export function checkResources(config: ValuesOf<typeof SANDBOX> & { readonly sandbox: string }): TaskCheck {
  const isLocal = config.sandbox === "local";
  const given = [
    ["cpus", isLocal ? availableParallelism() : config.cpus, isLocal ? "this machine has" : "--cpus is"],
    ["memory_mb", config.memory_mb, "--memory-mb is"],
    ["disk_mb", config.disk_mb, "--disk-mb is"],
  ] as const;
  return ({ resources }) => {
    for (const [name, amount, source] of given) {
      const needed = resources?.[name] ?? 0;
      if (needed > amount) return `resources.${name}: the task needs ${needed}, and ${source} ${amount}`;
    }
    return null;
  };
}
