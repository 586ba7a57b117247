// The pod of one episode, and those that only run a script of ours.

import type { V1Container, V1Pod, V1PodSpec, V1SecurityContext } from "@kubernetes/client-node";
import { REMOTE_SCRATCH } from "../../../../sidecar/link/protocol.js";
import { AGENT_FOLDER } from "../../provider.js";
import { type BackendOptions, OWNER_LABEL, type RemoteSpec, SIDECAR_FOLDER } from "../../remote/backend.js";
import { CONTENTS_FILE } from "../../remote/contents.js";
import { MEMORY_WATCH_SCRIPT } from "./memory-watch.js";

export const COPY_CONTAINER = "sidecar";
export const SANDBOX_CONTAINER = "sandbox";
/** A pod's statuses come by name, and the sandbox's must be the first to be looked at. */
export const MEMORY_WATCH_CONTAINER = "watch-memory";

export interface PodOptions extends BackendOptions {
  readonly sidecarImage: string;
  /** The preset that the sidecar's image must hold. */
  readonly preset?: { readonly name: string; readonly sizeMb: number } | undefined;
  readonly cpuRequest?: number | undefined;
  readonly deadlineS: number;
  readonly placement: Partial<V1PodSpec>;
}

/** To start and stop another user's processes, and for setup to install packages and hand the work folder over. */
const CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];
/** For Node and the sidecar. */
const SIDECAR_ROOM_MB = 256;
const SCRIPT_MEMORY_MB = 128;
const NOBODY = 65534;
const COPY_TARGET = "/copy";
/** Named, since the service's image is a sidecar's image too, with another entry point. */
const SIDECAR_NODE = [
  `${SIDECAR_FOLDER}/lib/ld.so`,
  "--library-path",
  `${SIDECAR_FOLDER}/lib`,
  `${SIDECAR_FOLDER}/lib/node`,
];

/**
 * For the sidecar image's Node, as it has no shell. It takes its room in MB, and the preset's name if there is one.
 * Its last words are what the image says of itself.
 */
const COPY_SIDECAR = `
const fs = require("node:fs");
const [roomMb, preset] = process.argv.slice(1);
function refuse(why) {
  console.error("--sidecar-image " + why + (preset ? ": build it for the preset " + preset : ""));
  process.exit(1);
}
let bytes = 0;
function filter(path) {
  if (!preset && path.startsWith("${AGENT_FOLDER}/")) return false;
  bytes += fs.lstatSync(path).blocks * 512;
  if (bytes > roomMb * 2 ** 20) refuse("is larger than the " + roomMb + " MB expected");
  return true;
}
fs.cpSync("${SIDECAR_FOLDER}", "${COPY_TARGET}", { recursive: true, verbatimSymlinks: true, preserveTimestamps: true, filter });
const contents = "${SIDECAR_FOLDER}/${CONTENTS_FILE}";
if (fs.existsSync(contents)) fs.writeFileSync("/dev/termination-log", fs.readFileSync(contents));`;

/** Kubernetes has no process limit for one pod. This one binds each user but root. dash calls it -p. */
const limitProcesses = (most: number): string[] => [
  "/bin/sh",
  "-c",
  `{ ulimit -u ${most} || ulimit -p ${most}; } 2>/dev/null; exec "$@"`,
  "sh",
];

const confined = (uid: number, add: string[]): V1SecurityContext => ({
  runAsUser: uid,
  runAsGroup: uid,
  allowPrivilegeEscalation: false,
  capabilities: { drop: ["ALL"], add },
  seccompProfile: { type: "RuntimeDefault" },
});

/** What the policies of configs/kubernetes select by. */
export type NetworkLabel = "none" | "open" | "trial";

export const labelsOf = (owner: string, network: NetworkLabel): Record<string, string> => ({
  "app.kubernetes.io/name": "rollcage-sandbox",
  "rollcage.network": network,
  [OWNER_LABEL]: owner,
});

const EVERY_CONTAINER = { imagePullPolicy: "IfNotPresent", terminationMessagePolicy: "FallbackToLogsOnError" };

const everyPod = ({ placement, deadlineS }: PodOptions): Partial<V1PodSpec> => ({
  ...placement,
  restartPolicy: "Never",
  activeDeadlineSeconds: deadlineS,
  // 0 would drop the pod from the API while it still ran.
  terminationGracePeriodSeconds: 1,
  automountServiceAccountToken: false,
  enableServiceLinks: false,
});

/** Runs a script, with its arguments, in the sidecar image's Node. */
const scriptContainer = (name: string, [source = "", ...args]: readonly string[], image: string): V1Container => ({
  ...EVERY_CONTAINER,
  name,
  image,
  command: SIDECAR_NODE,
  args: ["-e", source, "--", ...args],
  resources: {
    requests: { cpu: "20m", memory: "32Mi", "ephemeral-storage": "16Mi" },
    limits: { cpu: "500m", memory: `${SCRIPT_MEMORY_MB}Mi`, "ephemeral-storage": "16Mi" },
  },
  securityContext: confined(NOBODY, []),
});

interface ScriptPod {
  readonly name: string;
  readonly labels: Record<string, string>;
  readonly script: readonly string[];
  readonly node: string | undefined;
}

export function scriptPodOf({ name, labels, script, node }: ScriptPod, options: PodOptions): V1Pod {
  const nodeSelectorTerms = [{ matchFields: [{ key: "metadata.name", operator: "In", values: [node ?? ""] }] }];
  return {
    metadata: { name, labels },
    spec: {
      ...everyPod(options),
      ...(node && {
        affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
      }),
      containers: [scriptContainer(SANDBOX_CONTAINER, script, options.sidecarImage)],
    },
  };
}

type EpisodePod = Pick<RemoteSpec, "name" | "owner" | "command" | "network"> & { readonly image: string };

export function podOf({ name, image, owner, command, network }: EpisodePod, options: PodOptions): V1Pod {
  const hasNetwork = network.length > 0;
  const cores = (count: number): string => `${Math.ceil(count * 1000)}m`;
  const resources = (storageMb: number, memoryLimitMb: number) => ({
    requests: {
      cpu: cores(options.cpuRequest ?? options.cpus),
      memory: `${options.memoryMb}Mi`,
      "ephemeral-storage": `${storageMb}Mi`,
    },
    limits: { cpu: cores(options.cpus), memory: `${memoryLimitMb}Mi`, "ephemeral-storage": `${storageMb}Mi` },
  });
  // The pod's disk limit is the greater of its containers', and counts the sidecar's copy. It must be tight, since a node
  // that keeps its images on a disk of their own enforces only that one. Another build of a preset can be larger.
  const roomMb = SIDECAR_ROOM_MB + Math.ceil(1.5 * (options.preset?.sizeMb ?? 0));
  // Setup may write that much, and so may the agent after it.
  const diskMb = 2 * options.diskMb;
  return {
    metadata: {
      name,
      labels: labelsOf(owner, hasNetwork ? "open" : "none"),
      annotations: { "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" },
    },
    spec: {
      ...everyPod(options),
      // The memory watch finds the cgroup of the task's container through one of its processes.
      shareProcessNamespace: true,
      // The same in every episode, as the agent can print it.
      hostname: "sandbox",
      // A policy drops packets in silence, so each look-up would otherwise wait for its timeout.
      ...(!hasNetwork && { dnsPolicy: "None", dnsConfig: { nameservers: ["127.0.0.1"] } }),
      volumes: [{ name: "sidecar", emptyDir: {} }],
      initContainers: [
        {
          ...EVERY_CONTAINER,
          name: COPY_CONTAINER,
          image: options.sidecarImage,
          command: SIDECAR_NODE,
          args: ["-e", COPY_SIDECAR, "--", String(roomMb), options.preset?.name ?? ""],
          // The pod's memory limit comes from here too. Were it met before the container's, a kill would pass for the node's.
          resources: resources(diskMb + roomMb, options.memoryMb + roomMb + SCRIPT_MEMORY_MB),
          securityContext: confined(NOBODY, []),
          volumeMounts: [{ name: "sidecar", mountPath: COPY_TARGET }],
        },
      ],
      containers: [
        {
          ...EVERY_CONTAINER,
          name: SANDBOX_CONTAINER,
          image,
          // Kubernetes would expand $(NAME), and turn $$ into $.
          command: [...limitProcesses(options.maxProcesses), ...command].map((word) => word.split("$").join("$$")),
          resources: resources(diskMb, options.memoryMb),
          securityContext: confined(0, CAPABILITIES),
          volumeMounts: [{ name: "sidecar", mountPath: SIDECAR_FOLDER, readOnly: true }],
          // A file on the node that anyone may write, so it goes in the folder that only root can enter.
          terminationMessagePath: `${REMOTE_SCRATCH}/last-words`,
        },
        // Containers start in this order. To look into a process takes its user, and all of its capabilities.
        {
          ...scriptContainer(MEMORY_WATCH_CONTAINER, [MEMORY_WATCH_SCRIPT], options.sidecarImage),
          securityContext: confined(0, CAPABILITIES),
        },
      ],
    },
  };
}
