import { count, repeated, setting, text, toggle } from "../../../../common/setting.js";
import { onImage } from "../../../task/episodes.js";
import { installProblem, withImageOrInstall } from "../../install/choice.js";
import { Repositories } from "../../install/repositories.js";
import { type SandboxKind, thisMachine } from "../../kind.js";
import type { SandboxNeeds } from "../../provider.js";
import { checkLocalTask, parseMounts } from "./checks.js";

const settings = {
  cache_setup: toggle(
    "run each task's setup once, and give its files to every episode, unless the task says otherwise",
    { condition: "always" },
  ),
  cache_mb: setting(count.default(20_480), "MB", "the most disk for unpacked images and cached setups", {
    condition: "never",
  }),
  repo_mirror: setting(
    text.optional(),
    "FOLDER|URL",
    "where SWE tasks with no image get their repositories (default: GitHub)",
    { path: "if-present", condition: "never" },
  ),
  setup_port: repeated(
    text.refine((port) => /^[1-9]\d*$/.test(port) && Number(port) < 2 ** 16, "must be a port's number"),
    "PORT",
    "a port of 127.0.0.1 that a setup with the network may reach, such as a package proxy's; can be repeated",
    { condition: "never" },
  ),
};

export const local: SandboxKind<typeof settings> = {
  order: 1,
  installs: true,
  buildsImages: true,
  givesWholeMachine: true,
  settings,
  normalize: ({ mount }) => ({
    mount: parseMounts(mount, [])
      .map(({ source, target }) => `${source}:${target}`)
      .sort(),
  }),
  async prepare(config, { privatePaths: given, cancel }) {
    const repositories = new Repositories(config.repo_mirror);
    const privatePaths = [given, repositories.folder ?? []].flat();
    const { createLocalProvider, removeLocalLeftovers } = await import("./local.js");
    const mounts = parseMounts(config.mount, privatePaths);
    const limits = { memoryMb: config.memory_mb, diskMb: config.disk_mb, maxProcesses: config.max_processes };
    const check = checkLocalTask(mounts, config.disk_mb, privatePaths);
    const withDefaults = <T extends SandboxNeeds>(task: T): T => ({
      ...withImageOrInstall(onImage(task, config.image)),
      cache_setup: task.cache_setup ?? config.cache_setup,
    });
    return {
      machine: thisMachine(),
      checkTask: (task, graderFiles) =>
        check(withDefaults(task), graderFiles) ?? installProblem(withDefaults(task), repositories),
      async open(tasks, agent) {
        const setupPorts = config.setup_port.map(Number);
        const options = { ...limits, setupPorts, mounts, privatePaths, repositories, agent, cacheMb: config.cache_mb };
        const provider = await createLocalProvider({ ...options, imageCacheMb: config.image_cache_mb });
        try {
          await provider.prefetch(tasks.map(withDefaults), cancel);
        } catch (error) {
          await provider.close();
          throw error;
        }
        return {
          ...provider,
          start: (task, stop) => provider.start(withDefaults(task), stop),
          prove: (task, ...rest) => provider.prove(withDefaults(task), ...rest),
          // Opening has removed those from before. These are known by their dead process, whoever their owner was.
          reap: async (owner) => (owner === undefined ? 0 : removeLocalLeftovers()),
        };
      },
      reap: removeLocalLeftovers,
    };
  },
};
