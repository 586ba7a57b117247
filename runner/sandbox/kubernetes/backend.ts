import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "../../../src/shared/errors.js";
import { type Backend, type BoxSpec, CreationRefused, OWNER_LABEL, RateLimited } from "../remote/backend.js";
import { PodBox, waitUntilGone } from "./box.js";
import { ApiRefusal, Cluster, loadKubeConfig } from "./cluster.js";
import { type NetworkPolicy, openingOf } from "./network.js";
import { labelsOf, type PodOptions, podOf } from "./pod.js";
import { isRunning, obstacleOf } from "./status.js";

export interface KubernetesOptions extends PodOptions {
  readonly context?: string | undefined;
  readonly namespace: string;
  readonly owner: string;
  readonly startTimeoutS: number;
  readonly openNetwork?: boolean;
  readonly say: (message: string) => void;
}

const NEEDED_RIGHTS = [
  ["create", "pods"],
  ["get", "pods"],
  ["list", "pods"],
  ["delete", "pods"],
  ["get", "pods/exec"],
] as const;
const QUOTA_WAIT_MS = 30_000;
const SLOW_START_MS = 15_000;
const DELETIONS_AT_ONCE = 32;

function creationErrorOf(error: unknown): unknown {
  if (!(error instanceof ApiRefusal)) return error;
  if (error.status === 429) return new RateLimited(error.message, error.retryAfterMs);
  if (error.message.includes("exceeded quota")) return new RateLimited(error.message, QUOTA_WAIT_MS);
  return [400, 401, 403, 404, 422].includes(error.status) ? new CreationRefused(error.message) : error;
}

/** Null when we may not see them. */
async function checkAccess(cluster: Cluster): Promise<NetworkPolicy[] | null> {
  const allowed = await Promise.all(NEEDED_RIGHTS.map(([verb, what]) => cluster.mayI(verb, what)));
  const lacking = NEEDED_RIGHTS.filter((_, at) => !allowed[at]).map((right) => right.join(" "));
  if (lacking.length > 0)
    throw new Error(`this account may not ${lacking.join(", ")}. See configs/kubernetes/runner-rbac.yaml`);
  return cluster.listNetworkPolicies().catch((error: unknown) => {
    if (error instanceof ApiRefusal && error.status === 403) return null;
    throw error;
  });
}

function networkNotes(policies: readonly NetworkPolicy[] | null, { namespace, owner }: KubernetesOptions): string[] {
  if (!policies) return [`sandboxes may have a network: this account may not list the NetworkPolicies of ${namespace}`];
  const labels = labelsOf(owner, false);
  const opening = openingOf(policies, labels, "Egress") ?? openingOf(policies, labels, "Ingress");
  if (!opening) return [];
  return [`sandboxes in ${namespace} have a network, as ${opening}. configs/kubernetes/network-policy.yaml closes it`];
}

/** Checks the account's rights, and reads the namespace's network policies. */
export async function connectKubernetes(options: KubernetesOptions): Promise<Backend> {
  const { namespace, startTimeoutS, say } = options;
  const cluster = new Cluster(loadKubeConfig(options.context), namespace);
  const unusable = (error: unknown): never => {
    throw new InputError(`the Kubernetes namespace ${namespace} cannot be used: ${messageOf(error)}`);
  };
  const policies = await checkAccess(cluster).catch(unusable);
  let hasToldOfWait = false;

  async function waitUntilRunning(name: string, cancel: AbortSignal): Promise<void> {
    const startedAt = performance.now();
    for (;;) {
      const pod = await cluster.readPod(name);
      if (!pod) throw new Error("the pod was deleted as it started");
      if (isRunning(pod)) return;
      const { cause, remedy } = obstacleOf(pod);
      if (remedy !== "wait") throw new (remedy === "retry" ? Error : CreationRefused)(`the pod ${cause}`);
      const waitedMs = performance.now() - startedAt;
      if (waitedMs > startTimeoutS * 1000) throw new CreationRefused(`after ${startTimeoutS} s, the pod ${cause}`);
      if (waitedMs > SLOW_START_MS && !hasToldOfWait) {
        hasToldOfWait = true;
        say(`A pod ${cause}. Each is given ${startTimeoutS} s to start.`);
      }
      await sleep(Math.min(Math.max(waitedMs / 10, 250), 3000), null, { signal: cancel });
    }
  }

  async function create({ image, ...spec }: BoxSpec, cancel: AbortSignal): Promise<PodBox> {
    if (image === null) throw new CreationRefused("a pod needs an image");
    if (spec.network.length > 0 && policies && !openingOf(policies, labelsOf(spec.owner, true), "Egress"))
      throw new CreationRefused(`the task asks for the network, which the NetworkPolicies of ${namespace} deny it`);
    cancel.throwIfAborted();
    const box = new PodBox(cluster, spec.name, options.diskMb);
    try {
      // Never cancelled midway, or the pod could appear after its deletion.
      await cluster.createPod(podOf({ ...spec, image }, options));
      await waitUntilRunning(spec.name, cancel);
      return box;
    } catch (error) {
      await box.destroy().catch((fault: unknown) => say(`The pod ${spec.name} may be left: ${messageOf(fault)}`));
      throw creationErrorOf(error);
    }
  }

  /** Nodes pull their own images. This only finds out early whether the cluster would admit our pods. */
  async function prefetch([image = options.sidecarImage]: readonly string[]): Promise<void> {
    const opening = policies && openingOf(policies, labelsOf(options.owner, false), "Egress");
    if (opening && !options.openNetwork)
      unusable(
        `agents would have a network, as ${opening}. Apply configs/kubernetes/network-policy.yaml, or give --kubernetes-open-network`,
      );
    const trial = podOf({ name: "rollcage-trial", image, owner: options.owner, command: [], network: [] }, options);
    await cluster.createPod(trial, "All").catch((error: unknown) => {
      if (creationErrorOf(error) instanceof CreationRefused) unusable(error);
    });
  }

  async function reap(owner: string): Promise<number> {
    const list = () => cluster.listPods(`${OWNER_LABEL}=${owner}`);
    const names = (await list()).flatMap(({ metadata }) => (metadata.deletionTimestamp ? [] : metadata.name));
    for (let at = 0; at < names.length; at += DELETIONS_AT_ONCE)
      await Promise.all(names.slice(at, at + DELETIONS_AT_ONCE).map((name) => cluster.deletePod(name)));
    if (!(await waitUntilGone(async () => (await list()).length === 0)))
      say(`Some pods in ${namespace} have been deleted, and their nodes have yet to stop them.`);
    return names.length;
  }

  const notes = networkNotes(policies, options);
  return { notes, transport: "stdio", prefetch, create, reap, close: async () => undefined };
}
