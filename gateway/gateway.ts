import type { Hono } from "hono";
import type { GatewayInfo, WeightsStatus } from "../common/api.js";
import type { PostDirectly } from "../common/http/model-request.js";
import { type Env, listen } from "../common/http/server.js";
import { log } from "../common/log.js";
import type { Engine } from "./engines/engine.js";
import { Pool, type ReplicaStatus } from "./engines/pool/pool.js";
import { type AppOptions, createApp } from "./http/app.js";
import { Differences } from "./http/differences.js";
import { directCalls } from "./http/direct-calls.js";
import { HugeCalls, type MeasureAside } from "./http/huge-calls.js";
import type { RequestCache } from "./http/read-request.js";
import type { Policy } from "./policy/policy.js";
import { Weights } from "./policy/weights.js";
import { type CallReport, SESSION_LIMITS, type SessionLimits } from "./session/services.js";
import { Sessions } from "./session/sessions.js";
import type { SessionStore } from "./store/store.js";

export interface GatewayOptions {
  readonly policy: Policy;
  /** The policy's engine, for the routes that add and remove its replicas. */
  readonly engine?: Engine | undefined;
  /** Set for a model that cannot call tools. */
  readonly noTools?: GatewayInfo["no_tools"];
  /** Set for a model that is shown no images: the cause. */
  readonly noImages?: string | undefined;
  readonly store: SessionStore;
  readonly adminKey: string;
  readonly host: string;
  readonly port: number;
  /** Adds the caller's own routes to the same server. */
  readonly addRoutes?: ((app: Hono<Env>, adminKey: string) => void) | undefined;
  readonly requestCache?: RequestCache | undefined;
  readonly measureAside?: MeasureAside | undefined;
  readonly reattachMs?: number;
  readonly stallMs?: number;
  readonly keepAliveMs?: number;
  readonly abortPatienceMs?: number;
  readonly limits?: Partial<SessionLimits>;
  /** It must be quick, and never throw. */
  readonly onCall?: ((report: CallReport) => void) | undefined;
  /** Once it fires, `/health` fails, though the caller's own episodes may need the gateway for a while yet. */
  readonly stopping?: AbortSignal | undefined;
}

export interface Gateway {
  readonly url: string;
  readonly postDirectly: PostDirectly;
  load(): Sessions["load"];
  weights(): WeightsStatus;
  replicas(): ReplicaStatus[];
  /** Refuses new sessions and calls, and resolves once those under way are delivered, or at the deadline. */
  drain(deadline: AbortSignal): Promise<void>;
  /** Leaves the engine and the store open: they belong to the caller. */
  close(): Promise<void>;
}

/** Of the bodies that runners send differences from. They are off the heap, and the request cache has the same ones. */
const KEPT_BODY_BYTES = 512 * 2 ** 20;

export async function startGateway(options: GatewayOptions): Promise<Gateway> {
  const { policy, engine, store, adminKey, requestCache, onCall, noTools } = options;
  const { reattachMs = 60_000, stallMs = 45_000, keepAliveMs = 5000, abortPatienceMs = 60_000 } = options;
  const weights = new Weights(store, policy.info.fingerprint);
  if (weights.status.paused) log.alarm("A trainer left this store paused. Model calls wait for POST /weights/resume.");
  const differences = new Differences(KEPT_BODY_BYTES);
  const sessions = new Sessions({
    policy,
    store,
    updates: { weights, abortPatienceMs },
    limits: { ...SESSION_LIMITS, ...options.limits },
    reattachMs,
    stallMs,
    onCall,
    onUnload(sessionId) {
      requestCache?.release(sessionId);
      differences.release(sessionId);
    },
  });
  let [draining, isClosed] = [false, false];
  const appOptions: AppOptions = {
    differences,
    adminKey,
    engine,
    weights,
    info: { no_images: options.noImages, ...policy.info, ...(noTools && { supports_tools: false, no_tools: noTools }) },
    keepAliveMs,
    requestCache,
    hugeCalls: options.measureAside && new HugeCalls(options.measureAside, policy.info.context_length),
    isDraining: () => draining,
    isStopping: () => draining || options.stopping?.aborted === true,
  };
  const app = createApp(sessions, appOptions);
  const direct = directCalls(sessions, appOptions);
  options.addRoutes?.(app, adminKey);
  const server = await listen(app, options.host, options.port);
  return {
    url: server.url,
    postDirectly: (request, reply) => !isClosed && direct(request, reply),
    load: () => sessions.load,
    weights: () => weights.status,
    replicas: () => (engine instanceof Pool ? engine.list() : []),
    drain(deadline) {
      draining = true;
      // A reply that nobody waits for is stored too, so that its retry gets it after the restart.
      return server.idle(deadline, () => sessions.hasRequests || sessions.load.busy > 0);
    },
    async close() {
      isClosed = true;
      await Promise.all([server.close(), sessions.close()]);
    },
  };
}
