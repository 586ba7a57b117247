// The calls that we make to the API server, each with a time limit and a checked reply.

import type { ConfigurationOptions, CoreV1Api, KubeConfig, V1Pod } from "@kubernetes/client-node";
import { z } from "zod";
import { InputError, messageOf } from "../../../../common/errors.js";
import { HttpError } from "../../../../common/http/client.js";
import { importOptional } from "../../../../common/install/optional.js";
import { tryParseJson } from "../../../../common/json.js";
import { retryAfterMs } from "../../../../common/retry.js";
import { type NetworkPolicy, networkPolicySchema } from "./network.js";
import { type Pod, podSchema } from "./status.js";

const sdk = await importOptional<typeof import("@kubernetes/client-node")>("@kubernetes/client-node");

const CALL_TIMEOUT_MS = 20_000;
/** The client makes up this context, with a server on localhost, when it finds no configuration. */
const MADE_UP_CONTEXT = "loaded-context";

export function refusalOf(status: number, body: unknown, retryAfter?: string): HttpError {
  const said = z.object({ message: z.string() }).safeParse(typeof body === "string" ? tryParseJson(body) : body).data;
  const message = `the API server answered ${status}${said ? `: ${said.message}` : ""}`;
  return new HttpError(message, status, retryAfterMs(retryAfter));
}

/** From KUBECONFIG, ~/.kube/config, or the service account of the pod that we run in. */
export function loadKubeConfig(context: string | undefined): KubeConfig {
  const config = new sdk.KubeConfig();
  try {
    config.loadFromDefault();
  } catch (error) {
    // A YAML error goes on to quote the file, which holds keys.
    throw new InputError(`the kubeconfig cannot be read: ${messageOf(error).split("\n")[0]}`);
  }
  if (config.getCurrentContext() === MADE_UP_CONTEXT)
    throw new InputError("--sandbox kubernetes found no cluster: set KUBECONFIG, or run in a pod");
  if (context !== undefined) config.setCurrentContext(context);
  if (!config.getCurrentCluster())
    throw new InputError(`the kubeconfig has no cluster for the context "${config.getCurrentContext() ?? ""}"`);
  return config;
}

async function call<T>(schema: z.ZodType<T>, send: (options: ConfigurationOptions) => Promise<unknown>): Promise<T> {
  const timeout = AbortSignal.timeout(CALL_TIMEOUT_MS);
  const options: ConfigurationOptions = {
    middleware: [
      {
        pre: (request) => {
          request.setSignal(timeout);
          return new sdk.Observable(Promise.resolve(request));
        },
        post: (response) => new sdk.Observable(Promise.resolve(response)),
      },
    ],
  };
  try {
    return schema.parse(await send(options));
  } catch (error) {
    if (error instanceof sdk.ApiException) throw refusalOf(error.code, error.body, error.headers["retry-after"]);
    throw timeout.aborted ? new Error(`the API server did not answer in ${CALL_TIMEOUT_MS / 1000} s`) : error;
  }
}

function nullIfAbsent(error: unknown): null {
  if (error instanceof HttpError && error.status === 404) return null;
  throw error;
}

/** One namespace of a cluster. */
export class Cluster {
  private readonly core: CoreV1Api;

  constructor(
    readonly config: KubeConfig,
    readonly namespace: string,
  ) {
    this.core = config.makeApiClient(sdk.CoreV1Api);
  }

  /** `dryRun` asks only whether the pod would be admitted. */
  createPod(body: V1Pod, dryRun?: "All"): Promise<Pod> {
    const { namespace } = this;
    return call(podSchema, (options) => this.core.createNamespacedPod({ namespace, body, dryRun }, options));
  }

  readPod(name: string): Promise<Pod | null> {
    const { namespace } = this;
    return call(podSchema, (options) => this.core.readNamespacedPod({ namespace, name }, options)).catch(nullIfAbsent);
  }

  async listPods(labelSelector: string): Promise<Pod[]> {
    const { namespace } = this;
    const list = z.object({ items: z.array(podSchema) });
    return (await call(list, (options) => this.core.listNamespacedPod({ namespace, labelSelector }, options))).items;
  }

  /** The pod stays until its node has stopped it. */
  async deletePod(name: string): Promise<void> {
    const { namespace } = this;
    await call(z.unknown(), (options) => this.core.deleteNamespacedPod({ namespace, name }, options)).catch(
      nullIfAbsent,
    );
  }

  async listNetworkPolicies(): Promise<NetworkPolicy[]> {
    const { namespace } = this;
    const networking = this.config.makeApiClient(sdk.NetworkingV1Api);
    const list = z.object({ items: z.array(networkPolicySchema) });
    return (await call(list, (options) => networking.listNamespacedNetworkPolicy({ namespace }, options))).items;
  }

  /** `what` is as a Role has it, such as "pods/exec". */
  async mayI(verb: string, what: string): Promise<boolean> {
    const [resource, subresource] = what.split("/");
    const body = { spec: { resourceAttributes: { namespace: this.namespace, verb, resource, subresource } } };
    const authorization = this.config.makeApiClient(sdk.AuthorizationV1Api);
    const review = z.object({ status: z.object({ allowed: z.boolean() }) });
    const reply = await call(review, (options) => authorization.createSelfSubjectAccessReview({ body }, options));
    return reply.status.allowed;
  }
}
