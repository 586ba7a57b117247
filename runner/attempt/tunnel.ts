import { createHash } from "node:crypto";
import type { ClientHttp2Stream } from "node:http2";
import { createInterface } from "node:readline";
import { CALLER_HEADER, type Caller, ERROR_HEADER, REPLY_HEADER } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { tryParseJson } from "../../common/json.js";
import { frames, REPLY_HEAD, type RelayCall, type ReplyHead, relayEventSchema } from "../../sidecar/link/protocol.js";
import type { Agent } from "../agents/agent.js";
import type { GatewayClient } from "../gateways/client.js";
import type { Link } from "../sandbox/link.js";
import { MCP_ROUTE, serveMcp } from "../tools/mcp.js";
import type { AgentClock, CallEnd } from "./clock.js";
import type { ToolCalls } from "./tool-calls.js";

/** Only model routes lie under a session's version segment, and no segment can be `..` or hold an escape. */
const MODEL_ROUTE = /^\/v1(beta|alpha)?(\/\w[\w.:-]{0,127}){1,5}$/;
/** These take no turn from the budget, so they must not stop the clock. */
const COUNTING_ROUTE = /(\/count_tokens|\/input_tokens|:countTokens)$/;
const REQUEST_HEADERS = ["idempotency-key", "x-stainless-retry-count"];
const REPLY_HEADERS = ["content-type", "cache-control"];
/** Errors that the session's own record covers, or that the agent brought about. Any other is a fault of ours. */
const NOT_A_TUNNEL_FAULT = [
  "engine_failed",
  "invalid_request",
  "request_too_large",
  "context_length_exceeded",
  "budget_exhausted",
  "not_found",
];

function pick(headers: Record<string, unknown>, names: readonly string[]): Record<string, string> {
  const isPlain = (name: string): boolean => typeof headers[name] === "string" && /^[ -~]{1,8192}$/.test(headers[name]);
  return Object.fromEntries(names.filter(isPlain).map((name) => [name, String(headers[name])]));
}

const madeBy = (caller: Caller): Record<string, string> => ({ [CALLER_HEADER]: caller });

/** The host's end of the tunnel. It serves one episode's model routes and tools, and keeps what it saw of each call. */
export class Tunnel {
  /** The error code of the last model call, or null if it succeeded. */
  lastError: string | null = null;
  private readonly budget = new AbortController();
  private readonly running = new Map<number, AbortController>();
  /** By the call's body, until a retry of it succeeds. */
  private readonly failures = new Map<string, string>();
  private closed = false;

  constructor(
    private readonly link: Link,
    private readonly gateway: GatewayClient,
    private readonly sessionId: string,
    private readonly clock: AgentClock,
    private readonly agent: Pick<Agent, "callRules" | "isSingleProcess">,
    private readonly toolCalls: ToolCalls,
    private readonly onReply: (replyId: string) => void,
  ) {}

  /** Fires when the gateway refuses a call for the session's budget. Many agents would go on asking. */
  get budgetSpent(): AbortSignal {
    return this.budget.signal;
  }

  /** Why a call failed between here and the store, if no retry of it succeeded. */
  get fault(): string | undefined {
    return [...this.failures.values()][0];
  }

  /** Gives the origin that the agent should call. */
  open(): Promise<string> {
    const events = this.link.open("GET", "/relay");
    return new Promise((resolve, reject) => {
      events.once("close", () => reject(this.link.lost()));
      const lines = createInterface({ input: events }).on("error", () => reject(this.link.lost()));
      lines.on("line", (line) => {
        // Only a dying sandbox leaves half a line.
        const event = relayEventSchema.safeParse(tryParseJson(line)).data;
        if (event?.type === "listening") resolve(`http://127.0.0.1:${event.port}`);
        if (event?.type === "abandoned") this.running.get(event.id)?.abort();
        // A failure to reply means that the sandbox is lost, which the agent's own command reports.
        if (event?.type === "call" && !this.closed) this.relay(event).catch(() => undefined);
      });
    });
  }

  /** Takes effect at once: no call gets through afterwards, and those under way are dropped. */
  revoke(): void {
    this.closed = true;
    this.toolCalls.revoke();
    for (const call of this.running.values()) call.abort();
  }

  async close(): Promise<void> {
    this.revoke();
    await this.link.control("DELETE", "/relay");
  }

  private async relay(call: RelayCall): Promise<void> {
    const { id, method } = call;
    const [route = "", query] = call.path.split("?");
    if (route === MCP_ROUTE && this.toolCalls.tools.length > 0) return this.serveTools(call);
    if (!MODEL_ROUTE.test(route) || (method !== "GET" && method !== "POST"))
      return this.refuse(id, 404, "not_found", "only this session's model routes can be reached from the sandbox");
    const isChecked = this.agent.isSingleProcess && method === "POST";
    if (isChecked && call.fromAgent === false) return this.refuseForeign(id, route);

    const body = method === "POST" ? Buffer.from(call.base64Body, "base64") : null;
    const key = createHash("sha256")
      .update(route)
      .update(body ?? "")
      .digest("hex");
    const ruleHeaders = this.agent.callRules.flatMap((rule) => Object.keys(rule.headers ?? {}));
    const headers = {
      "content-type": "application/json",
      ...pick(call.headers, [...REQUEST_HEADERS, ...ruleHeaders]),
      ...(isChecked && call.fromAgent === undefined && madeBy("unknown")),
    };
    const abandoned = new AbortController();
    this.running.set(id, abandoned);
    const isModelCall = body !== null && !COUNTING_ROUTE.test(route);
    if (isModelCall) this.toolCalls.onModelCall();
    const endWait = isModelCall ? this.clock.wait() : undefined;
    let reply: ClientHttp2Stream | undefined;
    let end: CallEnd = "unanswered";
    try {
      const response = await this.gateway.forward(this.sessionId, {
        method,
        route: new URLSearchParams(query).get("alt") === "sse" ? `${route}?alt=sse` : route,
        headers,
        body,
        signal: abandoned.signal,
      });
      const status = response.statusCode;
      if (status >= 400 && status < 500) end = "refused";
      for await (const chunk of response.body) {
        reply ??= this.startReply(id, { status, headers: pick(response.headers, REPLY_HEADERS) });
        for (const frame of frames(chunk)) reply.write(frame);
      }
      reply ??= this.startReply(id, { status, headers: {} });
      const code = response.headers[ERROR_HEADER] ?? response.trailers[ERROR_HEADER];
      if (status === 200 && !code) end = "answered";
      const replyId = response.headers[REPLY_HEADER];
      if (end === "answered" && replyId) this.onReply(String(replyId));
      this.observe(key, isModelCall, code?.toString() ?? (status === 200 ? null : `HTTP ${status}`));
    } catch (error) {
      if (abandoned.signal.aborted) return;
      const message = `the gateway at ${this.gateway.address} failed: ${messageOf(error)}`;
      this.failures.set(key, message);
      if (reply) await this.link.control("DELETE", `/calls/${id}`);
      else this.refuse(id, 502, "gateway_failed", "the gateway could not be reached");
    } finally {
      reply?.end();
      this.running.delete(id);
      endWait?.(end);
    }
  }

  /** The session only counts it. It takes no turn, stops no clock, and cannot be a fault or decide the outcome. */
  private async refuseForeign(id: number, route: string): Promise<void> {
    const abandoned = new AbortController();
    this.running.set(id, abandoned);
    await this.gateway
      .forward(this.sessionId, {
        method: "POST",
        route,
        headers: madeBy("foreign"),
        body: null,
        signal: abandoned.signal,
      })
      .then(({ body }) => body.dump())
      .catch(() => undefined);
    this.running.delete(id);
    this.refuse(id, 403, "foreign_call", "only the agent can call the model, and not a program that it starts");
  }

  private async serveTools({ id, method, base64Body }: RelayCall): Promise<void> {
    const abandoned = new AbortController();
    this.running.set(id, abandoned);
    const { status, body } = await serveMcp(
      this.toolCalls,
      method,
      Buffer.from(base64Body, "base64"),
      abandoned.signal,
    );
    this.running.delete(id);
    if (abandoned.signal.aborted) return;
    const reply = this.startReply(id, { status, headers: body ? { "content-type": "application/json" } : {} });
    for (const frame of frames(body ? JSON.stringify(body) : "")) reply.write(frame);
    reply.end();
  }

  private observe(key: string, isModelCall: boolean, error: string | null): void {
    if (isModelCall) this.lastError = error;
    if (error === "budget_exhausted") this.budget.abort();
    if (error === null || NOT_A_TUNNEL_FAULT.includes(error)) this.failures.delete(key);
    else this.failures.set(key, `the gateway at ${this.gateway.address} answered a model call with ${error}`);
  }

  private startReply(id: number, head: ReplyHead): ClientHttp2Stream {
    return this.link.open("PUT", `/calls/${id}`, { [REPLY_HEAD]: JSON.stringify(head) }).resume();
  }

  private refuse(id: number, status: number, code: string, message: string): void {
    const error = { message, type: status < 500 ? "invalid_request_error" : "server_error", param: null, code };
    this.startReply(id, { status, headers: { "content-type": "application/json" } }).end(JSON.stringify({ error }));
  }
}
