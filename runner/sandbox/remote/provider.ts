import { hash, randomInt } from "node:crypto";
import { randomId } from "../../../common/digest.js";
import { messageOf } from "../../../common/errors.js";
import { quoted } from "../../../common/escape.js";
import { log } from "../../../common/log.js";
import { backoffMs, jittered, retry } from "../../../common/retry.js";
import { REMOTE_SCRATCH, type RemoteConfig } from "../../../sidecar/link/protocol.js";
import { isWithin, overlap, parentsOf } from "../../task/fields.js";
import { hasWholeMachine, type Task } from "../../task/task.js";
import {
  AGENT_HOME,
  type LimitHits,
  type SandboxHandle,
  type SandboxNeeds,
  type SandboxProvider,
} from "../provider.js";
import { type Backend, CreationRefused, SIDECAR_COMMAND, SIDECAR_FOLDER, WEBSOCKET_PORT } from "./backend.js";
import { keepConnected, type LinkTimes } from "./reconnect.js";

export interface RemoteOptions extends Partial<LinkTimes> {
  /** It is read for each sandbox. */
  readonly owner: string;
  /** Folders that the agent insists on writing to. */
  readonly writable: readonly string[];
  /** A sandbox ends by itself when it has not heard its runner for this long. */
  readonly leaseMs?: number;
  readonly firstRetryMs?: number;
}

const CREATION_TRIES = 5;
const SYSTEM_FOLDERS = "/proc /sys /dev /etc /bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib".split(" ");
/** The agent is given its work folder, and root runs programs from these. */
const NOT_THE_AGENTS = [SIDECAR_FOLDER, REMOTE_SCRATCH, ...SYSTEM_FOLDERS];

export function checkRemoteTask(task: Task): string | null {
  const { workdir, writable } = task;
  const isTheSystems = (path: string): boolean =>
    hasWholeMachine(task)
      ? isWithin(path, SIDECAR_FOLDER)
      : path === "/" || NOT_THE_AGENTS.some((each) => overlap(path, each));
  const clash = [workdir, ...writable].find(isTheSystems);
  const field = clash === workdir ? "workdir" : "writable";
  return clash ? `${field}: the agent cannot be given ${clash}, which holds the system's files` : null;
}

function aroundSetup(
  folders: readonly string[],
  uid: number,
  isNested: boolean,
): NonNullable<SandboxHandle["aroundSetup"]> {
  const owned = folders.map(quoted).join(" ");
  // Images keep toolchains under /root, and a grader that could not start them would score every episode 0.
  const passed = [...new Set(["/root", ...folders.flatMap(parentsOf)])].map(quoted).join(" ");
  // A nested agent has root's files as its own. Any other's would stay out of its reach, and fail it.
  const handOver = isNested
    ? `! find "$each/." \\( ! -user 0 -o ! -group 0 \\) | head -n 1 | sed 's/$/ is not root'\\''s, and this sandbox has no other user/' | grep . >&2`
    : `chown -hR ${uid}:${uid} "$each/."`;
  return {
    before: `mkdir -p ${owned} && { [ -d /tmp ] || mkdir -m 1777 /tmp; }`,
    after: [
      `printf '\\nagent:x:${uid}:${uid}::${AGENT_HOME}:/bin/sh\\n' >>/etc/passwd`,
      `chmod o+x ${passed} 2>/dev/null`,
      `for each in ${owned}; do mkdir -p "$each" && ${handOver} || exit; done`,
    ].join("\n"),
  };
}

/** Sandboxes of a service. The supervisor is root in each, and the agent and the grader are another user. */
export function remoteProvider(backend: Backend, options: RemoteOptions): SandboxProvider {
  const { heartbeatMs = 5000, lostAfterMs = 60_000, leaseMs = 300_000, firstRetryMs = 1000 } = options;

  async function start(task: SandboxNeeds, cancel: AbortSignal): Promise<SandboxHandle> {
    const { workdir, image, build, resources, writable = [], network = [] } = task;
    const token = randomId();
    // Its own, since the kernel keeps some quotas by user across containers.
    const uid = randomInt(20_000, 60_000);
    const websocket = { port: WEBSOCKET_PORT, tokenDigest: hash("sha256", token) };
    const folders = [workdir, AGENT_HOME, ...writable, ...options.writable];
    const nested = backend.nest?.(folders, uid);
    const config: RemoteConfig = {
      uid,
      ...(hasWholeMachine(task) && { isWholeMachine: true }),
      heartbeatMs,
      leaseMs,
      sharedDiskMb: backend.sharedDiskMb && Math.max(backend.sharedDiskMb, resources?.disk_mb ?? 0),
      nested,
      ...(backend.transport === "websocket" && { websocket }),
    };
    // As a container's first process the shell reaps orphans, which Node would not.
    const command = [
      "/bin/sh",
      "-c",
      '"$@"; exit',
      "sh",
      ...SIDECAR_COMMAND,
      "supervise-remote",
      JSON.stringify(config),
    ];
    const spec = {
      image,
      build,
      resources,
      isWholeMachine: hasWholeMachine(task),
      owner: options.owner,
      command,
      leaseMs,
      network,
      token,
    };
    const sandbox = await retry(
      () => backend.create({ ...spec, name: `rollcage-${randomId().slice(0, 20)}` }, cancel),
      {
        restsMs: Array.from({ length: CREATION_TRIES - 1 }, (_, retries) => jittered(backoffMs(retries, firstRetryMs))),
        when: (error) => !(error instanceof CreationRefused),
        signal: cancel,
      },
    );

    let cause = "";
    const link = keepConnected(sandbox, { heartbeatMs, lostAfterMs }).on("error", (error) => {
      cause = messageOf(error);
    });
    let hits: LimitHits | undefined;
    return {
      link,
      isRemote: true,
      hasOwnDisk: backend.hasOwnDisk,
      sidecar: SIDECAR_COMMAND.join(" "),
      env: { HOME: AGENT_HOME, USER: "agent" },
      imageConfig: sandbox.imageConfig,
      agentsFolders: options.writable,
      aroundSetup: aroundSetup(folders, uid, nested !== undefined),
      setNetwork: async (on) => sandbox.setNetwork?.(on),
      async limitHits() {
        // Only the first count may fail: without it, what setup hit would be charged to the agent.
        hits = await sandbox.limitHits?.().catch((error: unknown) => hits ?? Promise.reject(error));
        return hits ?? { memory: 0, processes: 0 };
      },
      diagnostics: () => cause,
      async destroy() {
        link.destroy();
        // The episode has its result by now, and must not lose it.
        await sandbox
          .destroy()
          .catch((error: unknown) =>
            log.warn(`a sandbox could not be removed, and is left to its lease: ${messageOf(error)}`),
          );
      },
    };
  }

  return {
    notes: backend.notes ?? [],
    start,
    lifetimeS: backend.lifetimeS,
    reap: async (owner = options.owner) => backend.reap?.(owner) ?? 0,
    close: async () => backend.close?.(),
  };
}
