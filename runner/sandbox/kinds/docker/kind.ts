import { InputError } from "../../../../common/errors.js";
import { flagOf, setting, text } from "../../../../common/setting.js";
import type { TaskCheck } from "../../../task/task.js";
import { isImageName } from "../../images/source.js";
import { remoteKind } from "../../remote/kind.js";

const settings = {
  docker_network: setting(
    text.optional(),
    "NAME",
    "the Docker network that a container joins in the stages that its task's network lists (default: bridge)",
    { condition: "always" },
  ),
};

/** The kernel's smallest quota. */
const LEAST_CPUS = 0.01;

const checkTask: TaskCheck = ({ image, build }) => {
  if (build) return null;
  if (image === null) return "image: a container needs one. Name it in the task, or with --image";
  return isImageName(image) ? null : `image: ${JSON.stringify(image)} is not the name of a container image`;
};

export const docker = remoteKind({
  order: 2,
  sdk: "dockerode",
  buildsImages: true,
  givesWholeMachine: true,
  settings,
  checkSettings(config) {
    for (const key of ["image", "sidecar_image", "docker_network"] as const) {
      const name = config[key];
      if (name !== undefined && !isImageName(name))
        throw new InputError(`${flagOf(key)}: ${JSON.stringify(name)} is not a name that Docker takes`);
    }
    if (config.cpus < LEAST_CPUS) throw new InputError(`--cpus: a container needs at least ${LEAST_CPUS}`);
  },
  checkTask,
  async connect(options, { docker_network: network, image_cache_mb: limitMb }) {
    // No kill frees what is in /dev/shm, so it must not be able to take all of the memory.
    const shmMb = Math.min(options.diskMb, Math.floor(options.memoryMb / 2));
    return (await import("./backend.js")).dockerBackend({ ...options, shmMb, network, images: { limitMb } });
  },
});
