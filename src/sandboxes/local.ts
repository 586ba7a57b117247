import { checkLocalTask } from "../../runner/sandbox/local/checks.js";
import { parseMounts } from "../config/mounts.js";
import type { SandboxKind } from "./kind.js";

const settings = {};

export const local: SandboxKind<typeof settings> = {
  settings,
  async prepare(config, { privatePaths }) {
    const { createLocalProvider, removeLocalLeftovers } = await import("../../runner/sandbox/local/local.js");
    const mounts = parseMounts(config.mount, privatePaths);
    const limits = { memoryMb: config.memory_mb, diskMb: config.disk_mb, maxProcesses: config.max_processes };
    const check = checkLocalTask(mounts, config.disk_mb);
    return {
      checkTask: (task) => check({ ...task, image: task.image ?? config.image ?? null }),
      open: (_, agent) => createLocalProvider({ ...limits, mounts, privatePaths, agent }),
      // A local sandbox dies with its runner, and leaves only empty folders.
      reap: () => removeLocalLeftovers().then(() => 0),
    };
  },
};
