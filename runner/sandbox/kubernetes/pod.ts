// The pod of one episode.
import type { V1Pod, V1PodSpec, V1SecurityContext } from "@kubernetes/client-node";
import { REMOTE_SCRATCH } from "../../../sidecar/protocol.js";
import { AGENT_FOLDER } from "../provider.js";
import { type BoxSpec, OWNER_LABEL, SIDECAR_FOLDER } from "../remote/backend.js";

export const SANDBOX_CONTAINER = "sandbox";

export interface PodOptions {
  readonly sidecarImage: string;
  /** The preset that the sidecar's image must hold. */
  readonly preset?: { readonly name: string; readonly sizeMb: number } | undefined;
  readonly cpus: number;
  readonly cpuRequest: number;
  readonly memoryMb: number;
  readonly diskMb: number;
  readonly maxProcesses: number;
  readonly deadlineS: number;
  readonly placement: Partial<V1PodSpec>;
}

/** To start and stop another user's processes, and for setup to install packages and hand the work folder over. */
const CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"];
/** For Node and the sidecar. */
const SIDECAR_ROOM_MB = 256;
const NOBODY = 65534;
const COPY_TARGET = "/copy";

/** For the sidecar image's Node, as it has no shell. It takes its room in MB, and the preset's name if there is one. */
const COPY_SIDECAR = `
const fs = require("node:fs");
const [roomMb, preset] = process.argv.slice(1);
function refuse(why) {
  console.error("--sidecar-image " + why + (preset ? ": build it for the preset " + preset : ""));
  process.exit(1);
}
if (preset && !(fs.existsSync("${AGENT_FOLDER}") && fs.readdirSync("${AGENT_FOLDER}").length)) refuse("holds no agent");
let bytes = 0;
function filter(path) {
  if (!preset && path.startsWith("${AGENT_FOLDER}/")) return false;
  bytes += fs.lstatSync(path).blocks * 512;
  if (bytes > roomMb * 2 ** 20) refuse("is larger than the " + roomMb + " MB expected");
  return true;
}
fs.cpSync("${SIDECAR_FOLDER}", "${COPY_TARGET}", { recursive: true, verbatimSymlinks: true, preserveTimestamps: true, filter });`;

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

export const labelsOf = (owner: string, hasNetwork: boolean): Record<string, string> => ({
  "app.kubernetes.io/name": "rollcage-sandbox",
  "rollcage.network": hasNetwork ? "open" : "none",
  [OWNER_LABEL]: owner,
});

export function podOf(
  { name, image, owner, command, network }: Pick<BoxSpec, "name" | "owner" | "command" | "network"> & { image: string },
  options: PodOptions,
): V1Pod {
  const hasNetwork = network.length > 0;
  const cores = (count: number): string => `${Math.ceil(count * 1000)}m`;
  const resources = (diskMb: number) => {
    const memory = `${options.memoryMb}Mi`;
    return {
      requests: { cpu: cores(options.cpuRequest), memory, "ephemeral-storage": `${diskMb}Mi` },
      limits: { cpu: cores(options.cpus), memory, "ephemeral-storage": `${diskMb}Mi` },
    };
  };
  // The pod's disk limit is the greater of its containers', and counts the sidecar's copy. It must be tight, since a node
  // that keeps its images on a disk of their own enforces only that one. Another build of a preset can be larger.
  const roomMb = SIDECAR_ROOM_MB + Math.ceil(1.5 * (options.preset?.sizeMb ?? 0));
  const common = { imagePullPolicy: "IfNotPresent", terminationMessagePolicy: "FallbackToLogsOnError" };
  return {
    metadata: {
      name,
      labels: labelsOf(owner, hasNetwork),
      annotations: { "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" },
    },
    spec: {
      ...options.placement,
      restartPolicy: "Never",
      activeDeadlineSeconds: options.deadlineS,
      // 0 would drop the pod from the API while it still ran.
      terminationGracePeriodSeconds: 1,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      // The same in every episode, as the agent can print it.
      hostname: "sandbox",
      // A policy drops packets in silence, so each look-up would otherwise wait for its timeout.
      ...(!hasNetwork && { dnsPolicy: "None", dnsConfig: { nameservers: ["127.0.0.1"] } }),
      volumes: [{ name: "sidecar", emptyDir: {} }],
      initContainers: [
        {
          ...common,
          name: "sidecar",
          image: options.sidecarImage,
          args: ["-e", COPY_SIDECAR, "--", String(roomMb), options.preset?.name ?? ""],
          resources: resources(options.diskMb + roomMb),
          securityContext: confined(NOBODY, []),
          volumeMounts: [{ name: "sidecar", mountPath: COPY_TARGET }],
        },
      ],
      containers: [
        {
          ...common,
          name: SANDBOX_CONTAINER,
          image,
          // Kubernetes would expand $(NAME), and turn $$ into $.
          command: [...limitProcesses(options.maxProcesses), ...command].map((word) => word.split("$").join("$$")),
          resources: resources(options.diskMb),
          securityContext: confined(0, CAPABILITIES),
          volumeMounts: [{ name: "sidecar", mountPath: SIDECAR_FOLDER, readOnly: true }],
          // A file on the node that anyone may write, so it goes in the folder that only root can enter.
          terminationMessagePath: `${REMOTE_SCRATCH}/last-words`,
        },
      ],
    },
  };
}
