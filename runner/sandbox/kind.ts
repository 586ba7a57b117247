// What a run asks of a kind of sandbox. A new kind need not implement it: `remoteKind`, in remote/kind.ts, does.
import { availableParallelism, totalmem } from "node:os";
import { z } from "zod";
import { numeric, repeated, type Settings, setting, text, type ValuesOf } from "../../common/setting.js";
import type { FileEntry } from "../task/fields.js";
import type { Task } from "../task/task.js";
import type { AgentNeeds, SandboxProvider } from "./provider.js";

const whole = (least: number, most: number): z.ZodType<number> => numeric(z.int().min(least).max(most));
const megabytes = z.int().max(2 ** 24);

/** What a sandbox gets, unless a flag says otherwise or its task asks for more. */
export const USUAL_SIZE = { cpus: 2, memory_mb: 4096, disk_mb: 1024 };
const orMore = (size: number): string => `(default: ${size}, or more if the task asks)`;

/** A run's limits, raised to what one task asks for. A task that asks for more than a flag gave has been refused. */
export const limitsFor = <
  Limits extends { readonly cpus?: number; readonly memoryMb: number; readonly diskMb: number },
>(
  limits: Limits,
  asked: Task["resources"] | undefined,
): Limits => ({
  ...limits,
  ...(limits.cpus && { cpus: Math.max(limits.cpus, asked?.cpus ?? 0) }),
  memoryMb: Math.max(limits.memoryMb, asked?.memory_mb ?? 0),
  diskMb: Math.max(limits.diskMb, asked?.disk_mb ?? 0),
});

/** The settings that several kinds read. */
export const SANDBOX = {
  // A run's identity has it.
  image: setting(text.optional(), "IMAGE", "the image for tasks that name none", { condition: "never" }),
  sidecar_image: setting(
    text.optional(),
    "IMAGE",
    "an image with the sidecar and the preset, as Dockerfile.tool builds it",
  ),
  image_cache_mb: setting(
    numeric(megabytes.positive()).default(51_200),
    "MB",
    "the most disk for container images that Rollcage has pulled or built",
    { condition: "never" },
  ),
  sandbox_lease: setting(
    whole(90, 86_400).default(300),
    "SECONDS",
    "how long a remote sandbox outlives a dead runner",
    { condition: "never" },
  ),
  mount: repeated(text, "PATH[:TARGET]", "show a host path in the sandbox, read-only; can be repeated", {
    path: "always",
  }),
  cpus: setting(
    numeric(z.number().positive()).optional(),
    "N",
    `the processor cores that a remote sandbox may use ${orMore(USUAL_SIZE.cpus)}`,
  ),
  memory_mb: setting(
    numeric(megabytes.min(256)).optional(),
    "MB",
    `a sandbox's memory, its files included ${orMore(USUAL_SIZE.memory_mb)}`,
  ),
  disk_mb: setting(
    numeric(megabytes.positive()).optional(),
    "MB",
    `how much an episode may write in a sandbox ${orMore(USUAL_SIZE.disk_mb)}`,
  ),
  max_processes: setting(whole(64, 2 ** 20).default(512), "N", "the most processes and threads in a sandbox"),
};

export type KindConfig<Own = unknown> = ValuesOf<typeof SANDBOX & Own> & typeof USUAL_SIZE;

export interface SandboxContext {
  /** Marks the sandboxes of one store, or of one lease. Not before `open` or `reap`, since the store need not exist. */
  readonly owner: () => string;
  /** Host paths that no sandbox may see. */
  readonly privatePaths: readonly string[];
  /** Other machines run the sandboxes, so this one's size refuses no task. */
  readonly isElsewhere?: boolean;
  readonly cancel: AbortSignal;
}

/** A kind whose settings have been checked. Nothing has been started. */
export interface Sandboxes {
  /** Set where sandboxes share this machine, so that --cpus has no say, and no task can get more than it has. */
  readonly machine?: { readonly cpus: number; readonly memory_mb: number };
  /** Says why the task cannot run here, or gives null. */
  checkTask(task: Task, graderFiles: readonly FileEntry[]): string | null;
  /** `agent` is set for a preset. */
  open(tasks: readonly Task[], agent: AgentNeeds | undefined): Promise<SandboxProvider>;
  /** Removes what a dead runner of this store left, and gives the number of sandboxes. */
  reap(): Promise<number>;
}

export const thisMachine = (): Sandboxes["machine"] => ({
  cpus: availableParallelism(),
  memory_mb: Math.floor(totalmem() / 2 ** 20),
});

export interface SandboxKind<Own extends Settings = Record<never, never>> {
  /** It takes a task's `build`. */
  readonly buildsImages?: boolean;
  /** It takes a task's `install` in place of an image. */
  readonly installs?: boolean;
  /** It takes a task's `user`, and keeps that user from the supervisor, the tests and the reward. */
  readonly givesWholeMachine?: boolean;
  /** Its place where the kinds are listed, by default last. The first is the default of --sandbox. */
  readonly order?: number;
  /** Flags that only this kind reads. */
  readonly settings?: Own;
  prepare(config: KindConfig<Own>, context: SandboxContext): Promise<Sandboxes>;
  /** Settings that can be spelt in several ways, in the one by which runs are told apart. */
  normalize?(config: KindConfig<Own>): Partial<KindConfig<Own>>;
}
