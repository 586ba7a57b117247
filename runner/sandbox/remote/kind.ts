// To add a kind of sandbox, write a file in ../kinds/ that calls `remoteKind`, and export it from ../kinds.ts. It gives a
// `Backend`, which starts one command in a sandbox and connects to it. Files, the tunnel and reconnection come free.

import { InputError } from "../../../common/errors.js";
import { installOptional, type OptionalPackage } from "../../../common/install/optional.js";
import type { Settings } from "../../../common/setting.js";
import { onImage } from "../../task/episodes.js";
import type { TaskCheck } from "../../task/task.js";
import type { KindConfig, SandboxKind } from "../kind.js";
import type { AgentNeeds } from "../provider.js";
import type { Backend, BackendOptions } from "./backend.js";
import { checkRemoteTask, remoteProvider } from "./provider.js";

/** Only `connect` is needed. */
export interface RemoteKind<Own extends Settings>
  extends Pick<SandboxKind<Own>, "order" | "settings" | "buildsImages" | "givesWholeMachine"> {
  /** Installed before `connect`, which can then load it with `importOptional`. */
  readonly sdk?: OptionalPackage;
  /** Once for a run, or for `reap`. Import a heavy SDK in here, since every command loads this file. */
  connect(options: BackendOptions, config: KindConfig<Own>): Promise<Backend>;
  /** Throws an `InputError`. It runs before the tasks are read. */
  checkSettings?(config: KindConfig<Own>): void;
  /** The task's `image` is --image if it named none. */
  readonly checkTask?: TaskCheck;
  /** What a run with no --sidecar-image is told, where it needs one. */
  readonly withoutSidecarImage?: string;
}

export const remoteKind = <Own extends Settings = Record<never, never>>(kind: RemoteKind<Own>): SandboxKind<Own> => ({
  order: kind.order,
  settings: kind.settings,
  buildsImages: kind.buildsImages,
  givesWholeMachine: kind.givesWholeMachine,
  async prepare(config, { owner, cancel }) {
    const { mount, image, sidecar_image: sidecarImage, sandbox_lease: leaseS, cpus, ...more } = config as KindConfig;
    const limits = { cpus, memoryMb: more.memory_mb, diskMb: more.disk_mb, maxProcesses: more.max_processes };
    const connect = async (agent?: AgentNeeds): Promise<Backend> => {
      if (kind.sdk) await installOptional(kind.sdk, cancel);
      return kind.connect({ ...limits, owner: owner(), agent, sidecarImage }, config);
    };
    kind.checkSettings?.(config);
    if (mount.length > 0) throw new InputError("--mount shows this machine's files, so it needs --sandbox local");
    return {
      checkTask: (task) => checkRemoteTask(task) ?? kind.checkTask?.(onImage(task, image)) ?? null,
      async open(tasks, agent) {
        // Not checked sooner, since `reap` needs none.
        if (!sidecarImage && kind.withoutSidecarImage) throw new InputError(kind.withoutSidecarImage);
        const backend = await connect(agent);
        const writable = agent?.writable ?? [];
        const provider = remoteProvider(backend, {
          get owner() {
            return owner();
          },
          writable,
          leaseMs: leaseS * 1000,
        });
        try {
          await backend.prefetch?.([...new Set(tasks.flatMap((task) => onImage(task, image).image ?? []))], cancel);
        } catch (error) {
          await provider.close();
          throw error;
        }
        const uncached = "cache_setup needs --sandbox local, so setup runs in each episode";
        const notes = [...provider.notes, ...(tasks.some(({ cache_setup }) => cache_setup) ? [uncached] : [])];
        return { ...provider, notes, start: (task, stop) => provider.start(onImage(task, image), stop) };
      },
      async reap() {
        const backend = await connect();
        return Promise.resolve(backend.reap?.(owner()) ?? 0).finally(() => backend.close?.());
      },
    };
  },
});
