import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { z } from "zod";
import { InputError } from "../../../common/errors.js";
import { jsonObject, numeric, seconds, setting, text } from "../../../common/setting.js";
import { STAGES } from "../../task/stages.js";
import type { Task } from "../../task/task.js";
import { contentsFor } from "../docker/contents.js";
import { remoteSandboxes, type SandboxKind } from "../kind.js";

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

const settings = {
  kubernetes_context: setting(text.optional(), "NAME", "the kubeconfig's context (default: its current one)"),
  kubernetes_namespace: setting(
    z
      .string()
      .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "must be a namespace's name")
      .default("rollcage-sandboxes"),
    "NAME",
    "the namespace for sandboxes",
  ),
  kubernetes_cpu_request: setting(
    numeric(z.number().positive()).optional(),
    "N",
    "the cores that are reserved for a pod (default: --cpus)",
  ),
  kubernetes_start_timeout: setting(seconds.default(600), "SECONDS", "the time to schedule a pod and pull its images"),
  kubernetes_deadline: setting(
    numeric(z.int32().positive()).default(86_400),
    "SECONDS",
    "the age at which the cluster ends a pod, whatever it is doing",
  ),
  kubernetes_open_network: setting(
    z.boolean().default(false),
    null,
    "run without proof that a NetworkPolicy closes the pods' network",
  ),
  kubernetes_placement: setting(
    jsonObject.pipe(placementSchema).default({}),
    "JSON",
    `a pod's ${Object.keys(placementSchema.shape).join(", ")}`,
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
  const { stdout } = await promisify(execFile)("du", ["-slm", `${folder}/`]);
  return Number.parseInt(stdout, 10);
}

export const kubernetes: SandboxKind<typeof settings> = {
  settings,
  async prepare(config, context) {
    const { cpus, kubernetes_cpu_request: cpuRequest = cpus, sidecar_image: sidecarImage = "" } = config;
    if (cpuRequest > cpus) throw new InputError(`--kubernetes-cpu-request: must not be more than --cpus, ${cpus}`);
    const sandboxes = remoteSandboxes(config, context, checkTask, async (agent) => {
      const { connectKubernetes } = await import("./backend.js");
      return connectKubernetes({
        context: config.kubernetes_context,
        namespace: config.kubernetes_namespace,
        owner: context.owner(),
        sidecarImage,
        contents: await contentsFor(agent),
        preset: agent && { name: agent.name ?? agent.folder, sizeMb: await megabytesIn(agent.folder) },
        cpus,
        cpuRequest,
        memoryMb: config.memory_mb,
        diskMb: config.disk_mb,
        maxProcesses: config.max_processes,
        startTimeoutS: config.kubernetes_start_timeout,
        openNetwork: config.kubernetes_open_network,
        deadlineS: config.kubernetes_deadline,
        placement: config.kubernetes_placement,
      });
    });
    return {
      ...sandboxes,
      // Not checked sooner, since `reap` needs none.
      async open(tasks, agent) {
        if (!sidecarImage) throw new InputError("--sandbox kubernetes needs --sidecar-image, from Dockerfile.tool");
        return sandboxes.open(tasks, agent);
      },
    };
  },
};
