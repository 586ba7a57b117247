import { InputError } from "../../../common/errors.js";
import { setting, text } from "../../../common/setting.js";
import type { TaskCheck } from "../../task/task.js";
import { remoteSandboxes, type SandboxKind } from "../kind.js";

const settings = {
  docker_network: setting(
    text.optional(),
    "NAME",
    "the daemon's network for the stages that a task gives one (default: bridge)",
  ),
};

/** The kernel's smallest quota. */
const LEAST_CPUS = 0.01;

/** These go into the paths of requests. */
const isName = (name: string): boolean => /^\w[\w.:@-]*(\/\w[\w.:@-]*)*$/.test(name);

const checkTask: TaskCheck = ({ image }) => {
  if (image === null) return "image: a container needs one. Name it in the task, or with --image";
  return isName(image) ? null : `image: ${JSON.stringify(image)} is not the name of a container image`;
};

export const docker: SandboxKind<typeof settings> = {
  settings,
  async prepare(config, context) {
    const { image, sidecar_image: sidecarImage, docker_network: network, cpus } = config;
    for (const [flag, name] of Object.entries({
      "--image": image,
      "--sidecar-image": sidecarImage,
      "--docker-network": network,
    }))
      if (name !== undefined && !isName(name))
        throw new InputError(`${flag}: ${JSON.stringify(name)} is not a name that Docker takes`);
    if (cpus < LEAST_CPUS) throw new InputError(`--cpus: a container needs at least ${LEAST_CPUS}`);

    // No kill frees what is in /dev/shm, so it must not be able to take all of the memory.
    const shmMb = Math.min(config.disk_mb, Math.floor(config.memory_mb / 2));
    const limits = {
      memoryMb: config.memory_mb,
      diskMb: config.disk_mb,
      shmMb,
      maxProcesses: config.max_processes,
      cpus,
    };
    return remoteSandboxes(config, context, checkTask, async (agent) => {
      const { dockerBackend } = await import("./backend.js");
      return dockerBackend({ ...limits, network, sidecarImage, agent, owner: context.owner() });
    });
  },
};
