// What a pod's status says. Its node writes it, so the agent cannot.

import { z } from "zod";
import { KILLED, type LimitHits } from "../../provider.js";
import { memoryVerdict } from "./memory-watch.js";
import { MEMORY_WATCH_CONTAINER, SANDBOX_CONTAINER } from "./pod.js";

const causeSchema = z.object({ reason: z.string().optional(), message: z.string().optional() });
type Cause = z.output<typeof causeSchema>;

const containersSchema = z
  .array(
    z.object({
      name: z.string(),
      image: z.string(),
      state: z
        .object({
          waiting: causeSchema.optional(),
          running: z.object({}).optional(),
          terminated: causeSchema.extend({ exitCode: z.int() }).optional(),
        })
        .default({}),
    }),
  )
  .default([]);

export const podSchema = z.object({
  metadata: z.object({ name: z.string(), deletionTimestamp: z.date().optional() }),
  spec: z.object({ nodeName: z.string().optional() }).default({}),
  status: causeSchema.extend({
    phase: z.string(),
    podIP: z.string().optional(),
    conditions: z.array(causeSchema.extend({ type: z.string(), status: z.string() })).default([]),
    initContainerStatuses: containersSchema,
    containerStatuses: containersSchema,
  }),
});
export type Pod = z.output<typeof podSchema>;

export interface Obstacle {
  readonly cause: string;
  /** Whether to keep waiting for this pod, to try another, or to give up. */
  readonly remedy: "wait" | "retry" | "none";
}

const PULL_FAILURES = ["ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "InvalidImageName"];
const NO_SUCH_IMAGE = /InvalidImageName|not found|manifest unknown|access denied|unauthorized|forbidden/i;
/** kubelet's words for a pod over its own limit. A node that is short of disk has others. */
const OVER_DISK_LIMIT = /exceeded its local ephemeral storage limit|ephemeral local storage usage exceeds/;

const textOf = ({ reason, message }: Cause): string => [reason, message?.trim()].filter(Boolean).join(": ");
const containersOf = ({ status }: Pod): Pod["status"]["containerStatuses"] => [
  ...status.initContainerStatuses,
  ...status.containerStatuses,
];

const stateOf = ({ status }: Pod, container: string): Pod["status"]["containerStatuses"][number]["state"] =>
  status.containerStatuses.find(({ name }) => name === container)?.state ?? {};

export const isRunning = (pod: Pod): boolean =>
  Boolean(stateOf(pod, SANDBOX_CONTAINER).running) && !stateOf(pod, MEMORY_WATCH_CONTAINER).waiting;

/** Null until the phase says so. A container is seen to end earlier, before the pod has been given its reason. */
export function endingOf(pod: Pod): string | null {
  if (!["Failed", "Succeeded"].includes(pod.status.phase)) return null;
  if (pod.status.reason) return textOf(pod.status);
  if (pod.metadata.deletionTimestamp) return "it was deleted";
  for (const { name, state } of containersOf(pod))
    if (state.terminated?.exitCode)
      return `its container ${name} exited with ${state.terminated.exitCode}: ${textOf(state.terminated)}`;
  return "its supervisor exited";
}

/** Why a pod is not running yet. */
export function obstacleOf(pod: Pod): Obstacle {
  const ending = endingOf(pod);
  // With a reason, its node turned it away or evicted it. Without, its own images cannot start.
  if (ending)
    return {
      cause: `ended as it started: ${ending}`,
      remedy: pod.status.reason || pod.metadata.deletionTimestamp ? "retry" : "none",
    };
  const unscheduled = pod.status.conditions.find(({ type, status }) => type === "PodScheduled" && status === "False");
  if (unscheduled) return { cause: `cannot be scheduled: ${textOf(unscheduled)}`, remedy: "wait" };

  const pending = containersOf(pod).find(({ state }) => !state.terminated);
  if (!pending) return { cause: "has not been taken up by a node", remedy: "wait" };
  const { name, image, state } = pending;
  if (!state.waiting) return { cause: `is still running its container ${name}`, remedy: "wait" };
  const said = textOf(state.waiting);
  if (PULL_FAILURES.includes(state.waiting.reason ?? ""))
    return { cause: `cannot pull the image ${image}: ${said}`, remedy: NO_SUCH_IMAGE.test(said) ? "none" : "retry" };
  return { cause: `is waiting for its container ${name}, of the image ${image}: ${said}`, remedy: "wait" };
}

/** What has ended a pod, or is ending it, where its status tells. */
export function endedBy(pod: Pod): LimitHits["endedBy"] {
  const { reason, message = "", conditions } = pod.status;
  if (reason === "Evicted" && OVER_DISK_LIMIT.test(message)) return "disk";
  // Any other reason is the cluster's own: a node's pressure or shutdown, preemption, or the deadline.
  const isDisrupted = conditions.some(({ type, status }) => type === "DisruptionTarget" && status === "True");
  if (reason || isDisrupted || pod.metadata.deletionTimestamp) return "host";
  if (!endingOf(pod)) return undefined;
  const isOomKilled = stateOf(pod, SANDBOX_CONTAINER).terminated?.reason === "OOMKilled";
  const watch = stateOf(pod, MEMORY_WATCH_CONTAINER).terminated;
  // It is far from its own limit and out of the agent's reach, and its small request makes it a node's first victim.
  if (isOomKilled && watch?.exitCode === KILLED) return "host";
  return memoryVerdict(watch?.message, isOomKilled) ?? undefined;
}
