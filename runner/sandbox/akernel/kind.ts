import { InputError } from "../../../common/errors.js";
import { setting, text } from "../../../common/setting.js";
import { STAGES } from "../../task/stages.js";
import type { TaskCheck } from "../../task/task.js";
import { remoteSandboxes, type SandboxKind } from "../kind.js";
import { readCluster } from "./cluster.js";

const settings = {
  akernel_runtime: setting(text.default("runsc"), "NAME", "what isolates a sandbox on AKernel, such as runsc or kata"),
};

const checkNetwork: TaskCheck = ({ network }) =>
  network.length === 0 || STAGES.every((stage) => network.includes(stage))
    ? null
    : "network: AKernel cannot switch it between stages, so name all three or none";

export const akernel: SandboxKind<typeof settings> = {
  settings,
  async prepare(config, context) {
    const options = {
      cluster: readCluster(process.env),
      sidecarImage: config.sidecar_image,
      runtime: config.akernel_runtime,
      cpus: config.cpus,
      memoryMb: config.memory_mb,
      maxProcesses: config.max_processes,
    };
    const sandboxes = remoteSandboxes(config, context, checkNetwork, async (agent) => {
      const { connectAkernel } = await import("./backend.js");
      return connectAkernel({ ...options, agent });
    });
    return {
      ...sandboxes,
      async open(tasks, agent) {
        if (config.sidecar_image === undefined)
          throw new InputError("--sandbox akernel needs --sidecar-image: build Dockerfile.tool, and push it");
        return sandboxes.open(tasks, agent);
      },
    };
  },
};
