import { InputError } from "../../common/errors.js";
import type { Setting, ValuesOf } from "../../common/setting.js";
import type { FileEntry } from "../task/fields.js";
import type { Task, TaskCheck } from "../task/task.js";
import type { AgentNeeds, SandboxProvider } from "./provider.js";
import type { Backend } from "./remote/backend.js";
import { checkRemoteTask, remoteProvider } from "./remote/provider.js";
import type { SANDBOX } from "./settings.js";

export interface SandboxContext {
  /** Marks the sandboxes of one store. Only `open` and `reap` may ask, since the store need not exist before. */
  readonly owner: () => string;
  /** Host paths that no sandbox may see. */
  readonly privatePaths: readonly string[];
  readonly cancel: AbortSignal;
}

/** A kind whose settings have been checked. Nothing has been started. */
export interface Sandboxes {
  /** Says why the task cannot run here, or gives null. */
  checkTask(task: Task, graderFiles: readonly FileEntry[]): string | null;
  /** `agent` is set for a preset. */
  open(tasks: readonly Task[], agent: AgentNeeds | undefined): Promise<SandboxProvider>;
  /** Removes what a dead runner of this store left, and gives the number of sandboxes. */
  reap(): Promise<number>;
}

export type KindConfig<Own> = ValuesOf<typeof SANDBOX & Own>;

export interface SandboxKind<Own extends Record<string, Setting>> {
  /** Flags that only this kind reads. */
  readonly settings: Own;
  prepare(config: KindConfig<Own>, context: SandboxContext): Promise<Sandboxes>;
}

/** A service, as `prepare` needs it. `connect` loads its client, which can be heavy. */
export function remoteSandboxes(
  config: ValuesOf<typeof SANDBOX>,
  { owner, cancel }: SandboxContext,
  checkTask: TaskCheck,
  connect: (agent: AgentNeeds | undefined) => Promise<Backend>,
): Sandboxes {
  if (config.mount.length > 0) throw new InputError("--mount shows this machine's files, so it needs --sandbox local");
  const withImage = <T extends Pick<Task, "image">>(task: T): T => ({
    ...task,
    image: task.image ?? config.image ?? null,
  });
  return {
    checkTask: (task) => checkRemoteTask(task) ?? checkTask(withImage(task)),
    async open(tasks, agent) {
      const backend = await connect(agent);
      try {
        await backend.prefetch?.([...new Set(tasks.flatMap((task) => withImage(task).image ?? []))], cancel);
      } catch (error) {
        await backend.close();
        throw error;
      }
      const provider = remoteProvider(backend, {
        owner: owner(),
        writable: agent?.writable ?? [],
        leaseMs: config.sandbox_lease * 1000,
      });
      const uncached = "cache_setup needs --sandbox local, so setup runs in each episode";
      const notes = [...provider.notes, ...(tasks.some(({ cache_setup }) => cache_setup) ? [uncached] : [])];
      return { ...provider, notes, start: (task, stop) => provider.start(withImage(task), stop) };
    },
    async reap() {
      const backend = await connect(undefined);
      return backend.reap(owner()).finally(() => backend.close());
    },
  };
}
