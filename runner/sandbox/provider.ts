import type { Duplex } from "node:stream";
import type { CommandResult } from "../../sidecar/link/protocol.js";
import type { Stage } from "../task/stages.js";
import type { Task } from "../task/task.js";

/** Where every sandbox shows the agent's own folder, read-only. It is not on the PATH. */
export const AGENT_FOLDER = "/rollcage/agent";

export const AGENT_HOME = "/home/agent";

/** What an installed agent needs of each sandbox. */
export interface AgentNeeds {
  /** On the host. */
  readonly folder: string;
  /** The preset's. */
  readonly name?: string;
  /** Folders that the agent insists on writing to. */
  readonly writable: readonly string[];
}

/** The exit status of a process that SIGKILL ended. */
export const KILLED = 128 + 9;

export type Limit = "memory" | "processes" | "disk";

/** How often a sandbox has run into its limits, as seen from outside it. */
export interface LimitHits {
  readonly memory: number;
  readonly processes: number;
  /** Processes that were killed because the machine ran out of memory, where that can be told apart. */
  readonly hostKills?: number;
  /** Where the service says why the sandbox has ended: a limit of its own, or its machine. It outranks the counts. */
  readonly endedBy?: Limit | "host";
}

/** What an image says of how it is run. */
export interface ImageConfig {
  /** As `USER` gave it, or empty for root. */
  readonly user: string;
  readonly env: Readonly<Record<string, string>>;
  readonly entrypoint: readonly string[];
  /** As `WORKDIR` gave it, or empty for the root. */
  readonly workdir: string;
}

/** A started sandbox, with the supervisor running in it. */
export interface SandboxHandle {
  /** The byte stream to the supervisor. It closes when the sandbox dies. A remote one emits "down" and "up". */
  readonly link: Duplex;
  readonly isRemote?: boolean;
  /** No other sandbox writes to the disk that its supervisor needs. */
  readonly hasOwnDisk?: boolean;
  /** Shell text that starts the sidecar in there. */
  readonly sidecar: string;
  /** The environment of each command: all of it, or in an image what is added to its own. */
  readonly env: Readonly<Record<string, string>>;
  /** Where the kind can read it. A task with the whole machine needs it, if it has an image. */
  readonly imageConfig?: ImageConfig | undefined;
  /** Those that the agent insists on writing to. In a whole machine they are made, and given to it. */
  readonly agentsFolders?: readonly string[];
  /** Set for a whole machine in which set-user-id programs gain nothing: the cause, and the way round. */
  readonly whyNoSudo?: string;
  /** Shell text that is part of setup: to make the work folder, and to give it to the agent's user. */
  readonly aroundSetup?: { readonly before: string; readonly after: string };
  /** Set when the sandbox starts with the task's files and setup already done. */
  readonly cachedSetup?: CommandResult;
  setNetwork?(on: boolean, stage: Stage): Promise<void>;
  /** Asked after setup, then again and again, one call at a time, and after the sandbox has died too. */
  limitHits(): Promise<LimitHits>;
  /** What the provider printed, to explain a death. */
  diagnostics(): string;
  /** Safe to repeat. When it resolves, nothing of the sandbox is left. */
  destroy(): Promise<void>;
}

export type SandboxNeeds = Pick<Task, "workdir" | "image"> &
  Partial<Task> & {
    /** For a provider that runs the setup itself, in order to cache it. */
    readonly setupTimeoutS?: number;
  };

/** Thrown by such a provider's `start`. */
export class SetupFailed extends Error {
  constructor(readonly result: CommandResult) {
    super(result.stopped ? "setup was stopped" : `setup exited with ${result.exitCode}`);
  }
}

/** All that a kind of sandbox must do: start the supervisor, and give the host a byte stream to it. */
export interface SandboxProvider {
  /** What the user should know, such as a limit that this host cannot enforce. */
  readonly notes: readonly string[];
  /** Leaves nothing behind when it rejects. */
  start(task: SandboxNeeds, cancel: AbortSignal): Promise<SandboxHandle>;
  /** Where it has installed the task's environment itself, runs `trial`, unless that has passed there before. */
  prove?(task: SandboxNeeds, trial: (stop: AbortSignal) => Promise<void>, cancel: AbortSignal): Promise<void>;
  /** The longest that a sandbox may live, where a service limits that. It is known once one has started. */
  lifetimeS?(): number | undefined;
  /** Removes the sandboxes that a dead runner left: by default one of the same store, whose ledger the caller holds. */
  reap?(owner?: string): Promise<number>;
  close(): Promise<void>;
}
