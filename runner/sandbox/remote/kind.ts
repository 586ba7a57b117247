// To add a kind of sandbox, write a file that calls `remoteKind`, and export it from ../kinds.ts. It takes a `Backend`,
// which starts a command in a sandbox and connects to it. Commands, files, the tunnel and reconnection come with it.
import { InputError } from "../../../common/errors.js";
import type { Settings } from "../../../common/setting.js";
import type { Task, TaskCheck } from "../../task/task.js";
import type { KindConfig, SandboxKind } from "../kind.js";
import type { AgentNeeds } from "../provider.js";
import type { Backend } from "./backend.js";
import { checkRemoteTask, remoteProvider } from "./provider.js";

/** Only `connect` is needed. */
export interface RemoteKind<Own extends Settings> extends Pick<SandboxKind<Own>, "order" | "settings"> {
  /** Once for a run, or for `reap`. Import a heavy SDK in here, since every command loads this file. */
  connect(config: KindConfig<Own>, use: BackendUse): Promise<Backend>;
  /** Throws an `InputError`. It runs before the tasks are read. */
  checkSettings?(config: KindConfig<Own>): void;
  /** The task's `image` is --image if it named none. */
  readonly checkTask?: TaskCheck;
  /** What a run with no --sidecar-image is told, where it needs one. */
  readonly withoutSidecarImage?: string;
}

interface BackendUse {
  /** Marks what is made for this store. */
  readonly owner: string;
  /** Set for a preset, whose folder each sandbox must show at `AGENT_FOLDER`. */
  readonly agent?: AgentNeeds | undefined;
}

export const remoteKind = <Own extends Settings = Record<never, never>>(kind: RemoteKind<Own>): SandboxKind<Own> => ({
  order: kind.order,
  settings: kind.settings,
  async prepare(config, { owner, cancel }) {
    const { mount, image, sidecar_image: sidecarImage, sandbox_lease: leaseS } = config as KindConfig;
    kind.checkSettings?.(config);
    if (mount.length > 0) throw new InputError("--mount shows this machine's files, so it needs --sandbox local");
    const withImage = <T extends Pick<Task, "image">>(task: T): T => ({ ...task, image: task.image ?? image ?? null });
    return {
      checkTask: (task) => checkRemoteTask(task) ?? kind.checkTask?.(withImage(task)) ?? null,
      async open(tasks, agent) {
        // Not checked sooner, since `reap` needs none.
        if (!sidecarImage && kind.withoutSidecarImage) throw new InputError(kind.withoutSidecarImage);
        const backend = await kind.connect(config, { owner: owner(), agent });
        const writable = agent?.writable ?? [];
        const provider = remoteProvider(backend, { owner: owner(), writable, leaseMs: leaseS * 1000 });
        try {
          await backend.prefetch?.([...new Set(tasks.flatMap((task) => withImage(task).image ?? []))], cancel);
        } catch (error) {
          await provider.close();
          throw error;
        }
        const uncached = "cache_setup needs --sandbox local, so setup runs in each episode";
        const notes = [...provider.notes, ...(tasks.some(({ cache_setup }) => cache_setup) ? [uncached] : [])];
        return { ...provider, notes, start: (task, stop) => provider.start(withImage(task), stop) };
      },
      async reap() {
        const backend = await kind.connect(config, { owner: owner() });
        return Promise.resolve(backend.reap?.(owner()) ?? 0).finally(() => backend.close?.());
      },
    };
  },
});
