import { z } from "zod";
import { InputError } from "../../../../common/errors.js";
import { runProgram } from "../../../../common/files.js";
import { jsonObject, numeric, seconds, setting, text, toggle } from "../../../../common/setting.js";
import { STAGES } from "../../../task/stages.js";
import type { Task } from "../../../task/task.js";
import { contentsFor } from "../../remote/contents.js";
import { remoteKind } from "../../remote/kind.js";

const placementSchema = z
  .strictObject({
    nodeSelector: z.record(z.string(), z.string()),
    tolerations: z.array(
      z
        .strictObject({
          key: z.string(),
          operator: z.string(),
          value: z.string(),
          effect: z.string(),
          tolerationSeconds: z.int(),
        })
        .partial(),
    ),
    runtimeClassName: z.string(),
    priorityClassName: z.string(),
    imagePullSecrets: z.array(z.strictObject({ name: z.string() })),
  })
  .partial();

const NEVER = { condition: "never" } as const;
const ALWAYS = { condition: "always" } as const;

const settings = {
  kubernetes_context: setting(text.optional(), "NAME", "the kubeconfig's context (default: its current one)", NEVER),
  kubernetes_namespace: setting(
    z
      .string()
      .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "must be a namespace's name")
      .default("rollcage-sandboxes"),
    "NAME",
    "the namespace for sandboxes",
    NEVER,
  ),
  kubernetes_cpu_request: setting(
    numeric(z.number().positive()).optional(),
    "N",
    "the cores that are reserved for a pod (default: --cpus)",
    ALWAYS,
  ),
  kubernetes_start_timeout: setting(
    seconds.default(600),
    "SECONDS",
    "the time limit for scheduling a pod and pulling its images",
    NEVER,
  ),
  kubernetes_deadline: setting(
    numeric(z.int32().positive()).default(86_400),
    "SECONDS",
    "the age at which the cluster ends a pod, as activeDeadlineSeconds; keep it above the longest episode, waits for the model included",
    NEVER,
  ),
  kubernetes_open_network: toggle("run without proof that a NetworkPolicy closes the pods' network", ALWAYS),
  kubernetes_placement: setting(
    jsonObject.pipe(placementSchema).default({}),
    "JSON",
    `where and how pods run, as an object with any of ${Object.keys(placementSchema.shape).join(", ")}`,
    NEVER,
  ),
};

function checkTask({ image, network }: Task): string | null {
  if (image === null) return "image: a pod needs one. Name it in the task, or give --image";
  if (!/^\S+$/.test(image)) return "image: must be an image's name";
  // A changed label takes effect at some later time that nothing reports, and may spare open connections.
  if (network.length > 0 && !STAGES.every((stage) => network.includes(stage)))
    return `network: Kubernetes cannot switch a pod's network safely, so name all of ${STAGES.join(", ")}, or none`;
  return null;
}

async function megabytesIn(folder: string): Promise<number> {
  // Hard links are counted each time, as a copy would have them.
  const { stdout } = await runProgram("du", ["-slm", `${folder}/`]);
  return Number.parseInt(stdout, 10);
}

export const kubernetes = remoteKind({
  order: 3,
  sdk: "@kubernetes/client-node",
  settings,
  checkSettings({ cpus, kubernetes_cpu_request: request = cpus }) {
    if (request > cpus) throw new InputError(`--kubernetes-cpu-request: must not be more than --cpus, ${cpus}`);
  },
  checkTask,
  withoutSidecarImage: "--sandbox kubernetes needs --sidecar-image, from Dockerfile.tool",
  connect: async ({ agent, sidecarImage = "", ...options }, config) =>
    (await import("./backend.js")).connectKubernetes({
      ...options,
      sidecarImage,
      context: config.kubernetes_context,
      namespace: config.kubernetes_namespace,
      contents: await contentsFor(agent),
      preset: agent && { name: agent.name ?? agent.folder, sizeMb: await megabytesIn(agent.folder) },
      cpuRequest: config.kubernetes_cpu_request,
      startTimeoutS: config.kubernetes_start_timeout,
      openNetwork: config.kubernetes_open_network,
      deadlineS: config.kubernetes_deadline,
      placement: config.kubernetes_placement,
    }),
});
