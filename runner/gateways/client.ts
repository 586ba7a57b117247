import { setTimeout as sleep } from "node:timers/promises";
import { Agent, type Dispatcher, request } from "undici";
import { z } from "zod";
import {
  type Conversation,
  conversationSchema,
  type GatewayInfo,
  gatewayInfoSchema,
  type RewardInfo,
  type SessionHandle,
  type SessionResult,
  type SessionSpec,
  type SessionStatus,
  sessionHandleSchema,
  sessionResultSchema,
  sessionStatusSchema,
  type WeightsStatus,
  weightsStatusSchema,
} from "../../common/api.js";
import { digestOf, randomId } from "../../common/digest.js";
import { messageOf } from "../../common/errors.js";
import { displayUrl, joinUrl } from "../../common/http/url.js";
import { InfrastructureError } from "../task/outcome.js";

/** Long enough in all for a gateway to restart. */
const RETRY_DELAYS_MS = [100, 400, 1500, 3000, 5000];
const CONTROL_TIMEOUT_MS = 60_000;
const GLANCE_MS = 10_000;

interface ControlRequest {
  readonly body?: unknown;
  readonly signal?: AbortSignal;
  readonly headers?: Record<string, string>;
  readonly once?: boolean;
}

export interface ForwardedCall {
  readonly method: "GET" | "POST";
  readonly route: string;
  readonly headers: Record<string, string>;
  readonly body: Buffer | null;
  readonly signal: AbortSignal;
}

export class GatewayFailure extends InfrastructureError {
  constructor(
    message: string,
    /** It answered, and would answer the same again. */
    readonly isRefusal: boolean,
  ) {
    super("gateway_failed", message);
  }
}

/**
 * All that the runner knows of a gateway. Routes are joined to the URL that we were given, since the gateway cannot
 * know of a proxy's scheme, prefix or query. Every control call is safe to repeat, and is retried.
 */
export class GatewayClient {
  constructor(
    private readonly url: string,
    private readonly adminKey: string,
    /** Once this fires, a failed call is not tried again. */
    private readonly hurry: AbortSignal,
    /** The gateway has its own deadline for the engine, so a model call has none here. */
    private readonly dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 }),
    private readonly lost?: AbortSignal,
    private readonly beforeReward?: (info: RewardInfo) => Promise<void>,
  ) {}

  /** A client on the same connections, whose control calls fail at once when the signal fires, as `beforeReward` can make it. */
  until(lost: AbortSignal, beforeReward?: (info: RewardInfo) => Promise<void>): GatewayClient {
    return new GatewayClient(this.url, this.adminKey, this.hurry, this.dispatcher, lost, beforeReward);
  }

  /** Unlike the address, it tells apart gateways whose URLs differ only in their query. */
  get id(): string {
    return digestOf(this.url).slice(0, 12);
  }

  get address(): string {
    return displayUrl(this.url);
  }

  info(patience: AbortSignal): Promise<GatewayInfo> {
    return this.control("GET", "/info", gatewayInfoSchema, { signal: patience });
  }

  weights(): Promise<WeightsStatus> {
    return this.askOnce("/weights", weightsStatusSchema);
  }

  async glance(): Promise<{ info: GatewayInfo; weights: WeightsStatus; isReady: boolean }> {
    const [info, weights, health] = await Promise.all([
      this.askOnce("/info", gatewayInfoSchema),
      this.weights(),
      this.askOnce("/health", z.object({})).catch(() => undefined),
    ]);
    return { info, weights, isReady: health !== undefined };
  }

  createSession(spec: SessionSpec): Promise<SessionHandle> {
    return this.control("POST", "/sessions", sessionHandleSchema, {
      body: spec,
      headers: { "idempotency-key": randomId() },
    });
  }

  status(sessionId: string): Promise<SessionStatus> {
    return this.control("GET", `/sessions/${sessionId}`, sessionStatusSchema);
  }

  /** Fails if the gateway's store has lost one of them. */
  async confirmDelivered(sessionId: string, replyIds: ReadonlySet<string>): Promise<void> {
    if (replyIds.size === 0) return;
    await this.control("POST", `/sessions/${sessionId}/delivered`, z.unknown(), { body: { reply_ids: [...replyIds] } });
  }

  conversation(sessionId: string): Promise<Conversation> {
    return this.control("GET", `/sessions/${sessionId}/conversation`, conversationSchema);
  }

  async postReward({ reward_info_url: url }: SessionHandle, info: RewardInfo): Promise<void> {
    await this.beforeReward?.(info);
    const { pathname, search } = new URL(url);
    await this.control("POST", pathname + search, z.unknown(), { body: { reward_info: info } });
  }

  finalize(sessionId: string): Promise<SessionResult> {
    return this.control("POST", `/sessions/${sessionId}/finalize`, sessionResultSchema, { body: {} });
  }

  /** Passes an agent's call on, without the admin key. */
  forward(sessionId: string, { route, ...call }: ForwardedCall): Promise<Dispatcher.ResponseData> {
    return request(joinUrl(this.url, `/sessions/${sessionId}${route}`), { ...call, dispatcher: this.dispatcher });
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }

  /** Briefly too, since one shard that is down must not hold up the others' work. */
  private askOnce<T>(route: string, schema: z.ZodType<T>): Promise<T> {
    return this.control("GET", route, schema, { signal: AbortSignal.timeout(GLANCE_MS), once: true });
  }

  private async control<T>(
    method: "GET" | "POST",
    route: string,
    schema: z.ZodType<T>,
    { body, headers, signal = this.lost, once }: ControlRequest = {},
  ): Promise<T> {
    for (let tries = 0; ; tries++) {
      let status = 0;
      try {
        const response = await request(joinUrl(this.url, route), {
          method,
          dispatcher: this.dispatcher,
          headers: { authorization: `Bearer ${this.adminKey}`, "content-type": "application/json", ...headers },
          body: body === undefined ? null : JSON.stringify(body),
          signal,
          headersTimeout: CONTROL_TIMEOUT_MS,
          bodyTimeout: CONTROL_TIMEOUT_MS,
        });
        const text = await response.body.text();
        status = response.statusCode;
        if (status !== 200) throw new Error(`HTTP ${status}: ${text.slice(0, 300)}`);
        return schema.parse(JSON.parse(text));
      } catch (error) {
        const isRefusal = status > 0 && status < 500;
        const delay = isRefusal ? undefined : RETRY_DELAYS_MS[tries];
        if (delay === undefined || once || this.hurry.aborted || signal?.aborted)
          throw new GatewayFailure(`the gateway at ${this.address} failed: ${messageOf(error)}`, isRefusal);
        await sleep(delay, null, { signal }).catch(() => undefined);
      }
    }
  }
}
