// The host's end of the tunnel. A call comes from sandbox/connections.ts as bytes, agent-server.ts reads it, this file
// decides what may pass and keeps what became of it, and forward.ts takes it to the gateway.
import { createHash } from "node:crypto";
import { CALLER_HEADER, type Caller, ERROR_HEADER, REFUSE_TOOLS_HEADER, REPLY_HEADER } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { STATE_HEADER } from "../../common/work-state.js";
import type { Agent } from "../agents/agent.js";
import type { GatewayClient } from "../gateways/client.js";
import { type Connection, Connections } from "../sandbox/connections.js";
import type { Link } from "../sandbox/link.js";
import { MCP_ROUTE, serveMcp } from "../tools/mcp.js";
import type { ToolCalls } from "../tools/tool-calls.js";
import { type AgentCall, agentServer, refuse, sendJson } from "./agent-server.js";
import type { AgentClock, CallEnd } from "./clock.js";
import { type Forwarding, forward, pickHeaders } from "./forward.js";

/** Only model routes lie under a session's version segment, and no segment can be `..` or hold an escape. */
const MODEL_ROUTE = /^\/v1(beta|alpha)?(\/\w[\w.:-]{0,127}){1,5}$/;
/** Vercel's AI SDK takes `ANTHROPIC_BASE_URL` to end in the version, which Anthropic's own clients add. */
const UNVERSIONED_ROUTE = /^\/messages(\/count_tokens)?$/;
/** These take no turn from the budget, so they must not stop the clock. */
const COUNTING_ROUTE = /(\/count_tokens|\/input_tokens|:countTokens)$/;
const REQUEST_HEADERS = ["idempotency-key", "x-stainless-retry-count"];
/** These are the tunnel's own word, whichever headers a preset's rules ask for. */
const OURS = new RegExp(`^(${[STATE_HEADER, CALLER_HEADER, REFUSE_TOOLS_HEADER].join("|")})$`, "i");
/** Errors that the session's own record covers, or that the agent brought about. Any other is a fault of ours. */
const NOT_A_TUNNEL_FAULT = [
  "engine_failed",
  "invalid_request",
  "request_too_large",
  "context_length_exceeded",
  "budget_exhausted",
  "tools_unsupported",
  "not_found",
  "diverged",
];
const NO_BODY = Buffer.alloc(0);

export interface TunnelOptions {
  readonly gateway: Pick<GatewayClient, "sessionUrl" | "address">;
  readonly sessionId: string;
  readonly agent: Pick<Agent, "callRules" | "isSingleProcess">;
  /** The model cannot call tools, so the agent's own calls must offer none. */
  readonly refusesTools?: boolean;
  readonly clock: AgentClock;
  readonly toolCalls: ToolCalls;
  /** Called for each of the model's replies that was passed on whole. */
  readonly onReply: (replyId: string) => void;
  /** A digest of the agent's work folder, where one can be had. It never rejects. */
  readonly workState?: (() => Promise<string | undefined>) | undefined;
}

/** Serves one episode's model routes and tools. */
export class Tunnel {
  /** The error code of the last model call, or null if it succeeded. */
  lastError: string | null = null;
  private readonly connections: Connections;
  private readonly budget = new AbortController();
  private readonly divergence = new AbortController();
  private readonly misfit = new AbortController();
  /** By the call's route and body, until a retry of it succeeds. */
  private readonly faults = new Map<string, string>();
  private readonly agentPids = new Set<number | undefined>();
  private readonly callers = new WeakMap<Connection, Caller | "agent">();
  private hasReplied = false;

  constructor(
    link: Link,
    private readonly options: TunnelOptions,
  ) {
    const server = agentServer((call) => this.serve(call).catch(() => call.response.destroy()));
    this.connections = new Connections(link, (socket) => server.emit("connection", socket));
  }

  /** Fires when the gateway refuses a call for the session's budget. Many agents would go on asking. */
  get budgetSpent(): AbortSignal {
    return this.budget.signal;
  }

  /** Fires when the session's replay has diverged, after which nothing that the agent does counts. */
  get diverged(): AbortSignal {
    return this.divergence.signal;
  }

  /** Fires when a call of the agent's own is refused for its tools. */
  get toolsRefused(): AbortSignal {
    return this.misfit.signal;
  }

  /** Why a call failed between here and the store, if no retry of it succeeded. */
  get fault(): string | undefined {
    return [...this.faults.values()][0];
  }

  /** Gives the origin that the agent should call. */
  async open(): Promise<string> {
    const { agent, refusesTools = false } = this.options;
    return `http://127.0.0.1:${await this.connections.listen(agent.isSingleProcess || refusesTools)}`;
  }

  /** Takes effect at once: no call gets through afterwards, and those under way are dropped. */
  revoke(): void {
    this.options.toolCalls.revoke();
    this.connections.revoke();
  }

  close(): Promise<void> {
    this.revoke();
    return this.connections.close();
  }

  private async serve(call: AgentCall): Promise<void> {
    const { request, response } = call;
    const { method, url = "", headers, socket } = request;
    const { agent, gateway, sessionId, toolCalls, refusesTools } = this.options;
    const [path = "", query] = url.split("?");
    const route = UNVERSIONED_ROUTE.test(path) ? `/v1${path}` : path;
    if (route === MCP_ROUTE && toolCalls.tools.length > 0) return this.serveTools(call);
    if (!MODEL_ROUTE.test(route) || (method !== "GET" && method !== "POST"))
      return refuse(response, 404, "not_found", "only this session's model routes can be reached from the sandbox");

    const isSse = new URLSearchParams(query).get("alt") === "sse";
    const target = gateway.sessionUrl(sessionId, isSse ? `${route}?alt=sse` : route);
    const isChecked = (agent.isSingleProcess || refusesTools) && method === "POST";
    const found = isChecked ? this.callerOf(socket as unknown as Connection) : "agent";
    // A program of the policy's could otherwise void the episode, by offering tools.
    const mustOfferNone = refusesTools && (found === "agent" || !this.hasReplied);
    const caller = agent.isSingleProcess ? found : "agent";
    if (caller === "foreign") return refuseForeign(call, target);
    const ruleHeaders = agent.callRules
      .flatMap((rule) => Object.keys(rule.headers ?? {}))
      .filter((name) => !OURS.test(name));
    await this.callGateway(method === "POST" ? call : { ...call, body: NO_BODY }, route, {
      url: target,
      headers: {
        "content-type": "application/json",
        ...pickHeaders(headers, [...REQUEST_HEADERS, ...ruleHeaders]),
        ...(caller === "unknown" && { [CALLER_HEADER]: caller }),
        ...(mustOfferNone && { [REFUSE_TOOLS_HEADER]: "true" }),
      },
    });
  }

  /** The policy has no say in what precedes the model's first reply, so whichever process calls until then is the agent. */
  private callerOf(connection: Connection): Caller | "agent" {
    const { agentPids, callers, hasReplied } = this;
    if (!hasReplied && connection.pid) agentPids.add(connection.pid);
    const other = hasReplied && agentPids.size > 0 ? "foreign" : "unknown";
    const caller = callers.get(connection) ?? (agentPids.has(connection.pid) ? "agent" : other);
    callers.set(connection, caller);
    return caller;
  }

  private async callGateway(call: AgentCall, route: string, to: Forwarding): Promise<void> {
    const { clock, toolCalls, onReply, workState } = this.options;
    const isPost = call.request.method === "POST";
    const isModelCall = isPost && !COUNTING_ROUTE.test(route);
    if (isModelCall) toolCalls.onModelCall();
    const endWait = isModelCall ? clock.wait() : undefined;
    let end: CallEnd = "unanswered";
    const onStatus = (status: number): void => {
      if (status >= 400 && status < 500) end = "refused";
      if (status !== 200 || !isPost || this.hasReplied) return;
      this.hasReplied = true;
      this.connections.fixCallers();
    };
    try {
      const state = isModelCall && workState ? await workState() : undefined;
      const headers = state ? { ...to.headers, [STATE_HEADER]: state } : to.headers;
      const reply = await forward(call, { url: to.url, headers, onStatus });
      if (!reply) return;
      const error = reply.headers[ERROR_HEADER]?.toString() ?? (reply.status === 200 ? null : `HTTP ${reply.status}`);
      const replyId = reply.headers[REPLY_HEADER];
      // A call for no tokens names no reply and takes no turn, so it is charged like a refused one.
      if (error === null) end = replyId ? "answered" : "refused";
      if (error === null && replyId) onReply(String(replyId));
      if (isModelCall) this.lastError = error;
      if (error === "budget_exhausted") this.budget.abort();
      if (error === "diverged") this.divergence.abort();
      if (error === "tools_unsupported") this.misfit.abort();
      const isFault = error !== null && !NOT_A_TUNNEL_FAULT.includes(error);
      this.setFault(route, call.body, isFault ? `answered a model call with ${error}` : null);
    } catch (error) {
      this.setFault(route, call.body, `failed: ${messageOf(error)}`);
      if (call.response.headersSent) call.response.destroy();
      else refuse(call.response, 502, "gateway_failed", "the gateway could not be reached");
    } finally {
      endWait?.(end);
    }
  }

  private setFault(route: string, body: Buffer, fault: string | null): void {
    // Spares the usual call a pass over its body.
    if (fault === null && this.faults.size === 0) return;
    const key = createHash("sha256").update(route).update(body).digest("hex");
    if (fault === null) this.faults.delete(key);
    else this.faults.set(key, `the gateway at ${this.options.gateway.address} ${fault}`);
  }

  private async serveTools({ request, body, response }: AgentCall): Promise<void> {
    const abandoned = new AbortController();
    response.once("close", () => abandoned.abort());
    const reply = await serveMcp(this.options.toolCalls, String(request.method), body, abandoned.signal);
    sendJson(response, reply.status, reply.body);
  }
}

/** The session only counts it. It takes no turn, stops no clock, and cannot be a fault or decide the outcome. */
async function refuseForeign(call: AgentCall, url: URL): Promise<void> {
  await forward({ ...call, body: NO_BODY }, { url, headers: { [CALLER_HEADER]: "foreign" } }).catch(() => undefined);
  refuse(call.response, 403, "foreign_call", "only the agent can call the model, and not a program that it starts");
}
