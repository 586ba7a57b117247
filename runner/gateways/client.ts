import { Agent } from "undici";
import { z } from "zod";
import {
  type Conversation,
  conversationSchema,
  type GatewayInfo,
  gatewayInfoSchema,
  type RecordingQuery,
  type ReplayQuery,
  type RewardInfo,
  type SessionHandle,
  type SessionResult,
  type SessionSpec,
  type SessionStatus,
  sessionHandleSchema,
  sessionOutlineSchema,
  sessionResultSchema,
  sessionStatusSchema,
  type WeightsStatus,
  weightsStatusSchema,
} from "../../common/api.js";
import { digestOf, randomId } from "../../common/digest.js";
import { messageOf } from "../../common/errors.js";
import { checkedReply, HttpClient, HttpError, readWhole } from "../../common/http/client.js";
import { JSON_TYPE, type MediaType, MSGPACK_TYPE } from "../../common/http/encodings.js";
import type { PostDirectly } from "../../common/http/model-request.js";
import { joinUrl } from "../../common/http/url.js";
import { tryParseJson } from "../../common/json.js";
import { retry } from "../../common/retry.js";
import { type EndedSession, InfrastructureError } from "../task/outcome.js";
import { withCopyOf } from "./copier.js";

/** Long enough in all for a gateway to restart. */
const RESTS_MS = [100, 400, 1500, 3000, 5000];
const CONTROL_TIMEOUT_MS = 60_000;
const GLANCE_MS = 10_000;

interface ControlRequest {
  /** With one, the call is a POST. All but bytes go as JSON. */
  readonly body?: object;
  readonly signal?: AbortSignal;
  readonly headers?: Record<string, string>;
  readonly once?: boolean;
}

const searchOf = (query: RecordingQuery | ReplayQuery): URLSearchParams =>
  new URLSearchParams(
    Object.entries(query).flatMap(([name, value]): [string, string][] =>
      value === undefined ? [] : [[name, String(value)]],
    ),
  );

export const errorBodySchema = z.object({ error: z.object({ message: z.string() }) });

class ErrorReply extends HttpError {
  constructor(
    message: string,
    status: number,
    readonly words: string | undefined,
  ) {
    super(message, status);
  }
}

const isRefusal = (error: unknown): error is HttpError => error instanceof HttpError && error.status < 500;
const wordsOf = (error: HttpError): string => (error instanceof ErrorReply && error.words) || error.message;

export class GatewayFailure extends InfrastructureError {
  constructor(
    message: string,
    /** Its own words, if it answered and would answer the same again. */
    readonly refusal: string | null,
  ) {
    super("gateway_failed", message);
  }
}

export const refusalIn = (error: unknown): string | null => (error instanceof GatewayFailure ? error.refusal : null);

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
    /** For a gateway in this process. */
    readonly postDirectly?: PostDirectly,
    private readonly http = new HttpClient(url, {
      key: adminKey,
      dispatcher: new Agent({ headersTimeout: CONTROL_TIMEOUT_MS, bodyTimeout: CONTROL_TIMEOUT_MS }),
    }),
    private readonly lost?: AbortSignal,
  ) {}

  /** A client on the same connections, whose control calls fail at once when the signal fires. */
  until(lost: AbortSignal): GatewayClient {
    return new GatewayClient(this.url, this.adminKey, this.hurry, this.postDirectly, this.http, lost);
  }

  /** Unlike the address, it tells apart gateways whose URLs differ only in their query. */
  get id(): string {
    return digestOf(this.url).slice(0, 12);
  }

  get address(): string {
    return this.http.address;
  }

  info(patience: AbortSignal): Promise<GatewayInfo> {
    return this.control("/info", gatewayInfoSchema, { signal: patience });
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
    return this.control("/sessions", sessionHandleSchema, {
      body: spec,
      headers: { "idempotency-key": randomId() },
    });
  }

  status(sessionId: string): Promise<SessionStatus> {
    return this.control(`/sessions/${sessionId}`, sessionStatusSchema);
  }

  /** Fails if the gateway's store has lost one of them. */
  async confirmDelivered(sessionId: string, replyIds: ReadonlySet<string>): Promise<void> {
    if (replyIds.size === 0) return;
    await this.control(`/sessions/${sessionId}/delivered`, z.object({}), {
      body: { reply_ids: [...replyIds] },
    });
  }

  conversation(sessionId: string): Promise<Conversation> {
    return this.control(`/sessions/${sessionId}/conversation`, conversationSchema);
  }

  /** Only a gateway reads it. */
  recording(sessionId: string, query: RecordingQuery = {}): Promise<Buffer> {
    const route = `/sessions/${sessionId}/recording?${searchOf(query)}`;
    return this.patiently(async () => {
      const reply = await this.http.open({ route, signal: this.lost });
      const bytes = await readWhole(reply);
      if (reply.statusCode !== 200) throw this.failure(reply.statusCode, bytes.toString());
      return bytes;
    });
  }

  async replay(sessionId: string, recording: Buffer, query: ReplayQuery): Promise<void> {
    await this.control(`/sessions/${sessionId}/replay?${searchOf(query)}`, z.object({}), {
      body: recording,
      headers: { "content-type": "application/octet-stream" },
    });
  }

  async postReward({ reward_info_url: url }: SessionHandle, info: RewardInfo): Promise<void> {
    const { pathname, search } = new URL(url);
    await this.control(pathname + search, z.object({}), { body: { reward_info: info } });
  }

  /** For a session whose handle is gone. */
  async setReward(sessionId: string, info: RewardInfo): Promise<void> {
    await this.control(`/sessions/${sessionId}/reward_info`, z.object({}), { body: { reward_info: info } });
  }

  /** Finalizes it. Its rows can be millions of tokens, so they come only `withCopy`. */
  async end(sessionId: string, withCopy = false): Promise<EndedSession> {
    if (!withCopy) return this.control(`/sessions/${sessionId}/end`, sessionOutlineSchema, { body: {} });
    return this.patiently(async () => {
      const ended = (await this.copy(sessionId, MSGPACK_TYPE)) ?? (await this.copy(sessionId, JSON_TYPE));
      if (!ended) throw new HttpError("it sent a result that cannot be read", 200);
      return ended;
    });
  }

  /** Without routes and images. */
  finalize(sessionId: string): Promise<SessionResult> {
    return this.control(`/sessions/${sessionId}/finalize?bytes=false`, sessionResultSchema, { body: {} });
  }

  /** Where an agent's call goes. The tunnel sends it, without the admin key. */
  sessionUrl(sessionId: string, route: string): URL {
    return joinUrl(this.url, `/sessions/${sessionId}${route}`);
  }

  close(): Promise<void> {
    return this.http.close();
  }

  /** Briefly too, since one shard that is down must not hold up the others' work. */
  private askOnce<T>(route: string, schema: z.ZodType<T>): Promise<T> {
    return this.control(route, schema, { signal: AbortSignal.timeout(GLANCE_MS), once: true });
  }

  private async copy(sessionId: string, accept: MediaType): Promise<EndedSession | undefined> {
    const route = `/sessions/${sessionId}/finalize`;
    const reply = await this.http.open({ route, body: "{}", headers: { accept }, signal: this.lost });
    const bytes = await readWhole(reply);
    if (reply.statusCode !== 200) throw this.failure(reply.statusCode, bytes.toString());
    return withCopyOf({ bytes, isMessagePack: reply.headers["content-type"] === MSGPACK_TYPE });
  }

  private failure(status: number, text: string): HttpError {
    const words = errorBodySchema.safeParse(tryParseJson(text)).data?.error.message;
    return new ErrorReply(`HTTP ${status}: ${this.http.excerpt(text)}`, status, words && this.http.excerpt(words));
  }

  private control<T>(
    route: string,
    schema: z.ZodType<T>,
    { body, headers, signal = this.lost, once }: ControlRequest = {},
  ): Promise<T> {
    const call = { route, headers, signal, body: Buffer.isBuffer(body) ? body : body && JSON.stringify(body) };
    const ask = async (): Promise<T> => {
      const { status, text } = await this.http.read(call);
      if (status !== 200) throw this.failure(status, text);
      return checkedReply(schema, tryParseJson(text));
    };
    return this.patiently(ask, signal, once);
  }

  private patiently<T>(ask: () => Promise<T>, signal = this.lost, once = false): Promise<T> {
    const when = (error: unknown): boolean => !isRefusal(error) && !this.hurry.aborted;
    return retry(ask, { restsMs: once ? [] : RESTS_MS, when, signal }).catch((error: unknown) => {
      const refusal = isRefusal(error) ? wordsOf(error) : null;
      throw new GatewayFailure(`the gateway at ${this.address} failed: ${messageOf(error)}`, refusal);
    });
  }
}
