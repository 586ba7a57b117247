// What a service must do to hold sandboxes. `remoteProvider` adds the rest: the link, retries, labels and reaping.
import type { Duplex } from "node:stream";
import type { Task } from "../../task/task.js";
import type { LimitHits } from "../provider.js";

/** Its value is that of the store whose runner made the sandbox. */
export const OWNER_LABEL = "rollcage.owner";
/** Where a sandbox shows the sidecar's folder, read-only. */
export const SIDECAR_FOLDER = "/rollcage";
export const SIDECAR_COMMAND = [`${SIDECAR_FOLDER}/bin/node`, `${SIDECAR_FOLDER}/sidecar.cjs`] as const;
/** Run as root, its standard input and output are a connection to the supervisor. */
export const ATTACH_COMMAND = [...SIDECAR_COMMAND, "attach"] as const;
export const WEBSOCKET_PORT = 8765;

/** Thrown by `dial` when the service says that the sandbox has ended, so that nobody waits for it. */
export class SandboxGone extends Error {}

/** Thrown by `create` when another try would fail too, as for an image that does not exist. */
export class CreationRefused extends Error {}

/** Thrown by `create` when the service has said how long to wait. */
export class RateLimited extends Error {
  constructor(
    message: string,
    readonly retryAfterMs: number,
  ) {
    super(message);
  }
}

export interface RemoteSpec {
  /** Unique, and a DNS label. */
  readonly name: string;
  readonly image: string | null;
  /** The value for `OWNER_LABEL`, which the sandbox must have from its creation. */
  readonly owner: string;
  /** To run as root, in the image's environment. The sandbox should end when it does. */
  readonly command: readonly string[];
  /** The supervisor exits when it has not heard the host for this long. Set the service's own expiry by it too. */
  readonly leaseMs: number;
  /** The stages that get the network. Start with none, unless that cannot be switched. */
  readonly network: Task["network"];
  /** For a backend that dials by WebSocket, to send in `TOKEN_HEADER`. */
  readonly token: string;
}

export interface RemoteSandbox {
  /** A new connection to the supervisor. It is dialled again whenever one ends, until `SandboxGone` or a time limit. */
  dial(signal: AbortSignal): Promise<Duplex>;
  setNetwork?(on: boolean): Promise<void>;
  /** By the service's own account. It is asked after the sandbox has died too. */
  limitHits?(): Promise<LimitHits>;
  /** Safe to repeat. */
  destroy(): Promise<void>;
}

export interface Backend {
  readonly notes: readonly string[];
  /** Whether the supervisor waits for `ATTACH_COMMAND`, or listens on `WEBSOCKET_PORT`. */
  readonly transport: "stdio" | "websocket";
  /** No sandbox can fill another's disk, and a full one does not end it. */
  readonly hasOwnDisk?: boolean;
  /** Set where nothing else keeps a sandbox from filling the disk of others: what it may write after its setup. */
  readonly sharedDiskMb?: number;
  /** The longest that the service lets a sandbox live, which is known once one has been created. */
  lifetimeS?(): number | undefined;
  /** Gets the images ready before their first episode. */
  prefetch?(images: readonly string[], cancel: AbortSignal): Promise<void>;
  /** Leaves nothing behind when it rejects. */
  create(spec: RemoteSpec, cancel: AbortSignal): Promise<RemoteSandbox>;
  /** Removes every sandbox with this owner, and no other. Gives their number. */
  reap(owner: string): Promise<number>;
  close(): Promise<void>;
}
