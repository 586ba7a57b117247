import type { Duplex } from "node:stream";
import type { Task } from "../tasks/task.js";

/** Where every sandbox shows the agent's own folder, read-only. It is not on the PATH. */
export const AGENT_FOLDER = "/rollcage/agent";

/** What an installed agent needs of each sandbox. */
export interface AgentNeeds {
  /** On the host. */
  readonly folder: string;
  /** Folders that the agent insists on writing to. */
  readonly writable: readonly string[];
}

/** How often a sandbox has run into its limits, as seen from outside it. */
export interface LimitHits {
  readonly memory: number;
  readonly processes: number;
}

/** A started sandbox, with the supervisor running in it. */
export interface Instance {
  /** The byte stream to the supervisor. It closes when the sandbox dies. */
  readonly link: Duplex;
  /** Shell text that starts the sidecar in there. */
  readonly sidecar: string;
  /** The whole environment of each command. */
  readonly env: Readonly<Record<string, string>>;
  limitHits(): Promise<LimitHits>;
  /** What the provider printed, to explain a death. */
  diagnostics(): string;
  /** Safe to repeat. When it resolves, nothing of the sandbox is left. */
  destroy(): Promise<void>;
}

/** All that a kind of sandbox must do: start the supervisor, and give the host a byte stream to it. */
export interface SandboxProvider {
  /** What the user should know, such as a limit that this host cannot enforce. */
  readonly notes: readonly string[];
  /** Leaves nothing behind when it rejects. */
  start(task: Pick<Task, "workdir" | "image">): Promise<Instance>;
  close(): Promise<void>;
}
