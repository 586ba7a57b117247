// The host's end of the tunnel. A call comes from sandbox/agent-calls.ts, this file decides what may pass and keeps what
// became of it, and forward.ts takes it to the gateway.
import { createHash } from "node:crypto";
import { CALLER_HEADER, type Caller, ERROR_HEADER, REFUSE_TOOLS_HEADER, REPLY_HEADER } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { BODY_HEADER, DIFFERENCE_HEADER } from "../../common/http/model-request.js";
import { type HeaderFields, sendJson } from "../../common/http/reply-sink.js";
import { STATE_HEADER } from "../../common/work-state.js";
import { isModelCall } from "../../sidecar/link/calls.js";
import { Rope } from "../../sidecar/link/rope.js";
import type { Agent } from "../agents/agent.js";
import type { GatewayClient } from "../gateways/client.js";
import { type AgentCall, AgentCalls, refuse } from "../sandbox/agent-calls.js";
import type { Link } from "../sandbox/link.js";
import { MCP_ROUTE, serveMcp } from "../tools/mcp.js";
import type { ToolCalls } from "../tools/tool-calls.js";
import type { AgentClock, CallEnd } from "./clock.js";
import { Forwarder, type Forwarding, pickHeaders } from "./forward.js";

/** Only model routes lie under a session's version segment, and no segment can be `..` or hold an escape. */
const MODEL_ROUTE = /^\/v1(beta|alpha)?(\/\w[\w.:-]{0,127}){1,5}$/;
/** Vercel's AI SDK takes `ANTHROPIC_BASE_URL` to end in the version, which Anthropic's own clients add. */
const UNVERSIONED_ROUTE = /^\/messages(\/count_tokens)?$/;
const REQUEST_HEADERS = ["idempotency-key", "x-stainless-retry-count"];
/** These are the tunnel's own word, whichever headers a preset's rules ask for. */
const OURS = [STATE_HEADER, CALLER_HEADER, REFUSE_TOOLS_HEADER, BODY_HEADER, DIFFERENCE_HEADER];
/** Nor can the agent say where its body ends, or whom it is for. */
const FRAMING = ["content-length", "transfer-encoding", "host", "connection", "expect", "upgrade"];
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
/** Far more than an agent has before its first reply. */
const MAX_EARLY_CALLERS = 65_536;
const NO_BODY = { body: new Rope([]), sent: undefined };
const NOT_FOUND = {
  status: 404,
  code: "not_found",
  message: "only this session's model routes can be reached from the sandbox",
};
const FOREIGN = {
  status: 403,
  code: "foreign_call",
  message: "only the agent can call the model, and not a program that it starts",
};
const UNREACHABLE = { status: 502, code: "gateway_failed", message: "the gateway could not be reached" };

export interface TunnelOptions {
  readonly gateway: Pick<GatewayClient, "sessionUrl" | "address" | "postDirectly">;
  readonly sessionId: string;
  readonly agent: Pick<Agent, "callRules" | "isSingleProcess">;
  /** The model cannot call tools, so the agent's own calls must offer none. */
  readonly refusesTools?: boolean;
  readonly clock: AgentClock;
  readonly toolCalls: ToolCalls;
  /** Called for each of the model's replies that was passed on whole. */
  readonly onReply: (replyId: string) => void;
}

/** Serves one episode's model routes and tools. */
export class Tunnel {
  /** The error code of the last model call, or null if it succeeded. */
  lastError: string | null = null;
  private readonly calls: AgentCalls;
  private readonly forwarder: Forwarder;
  /** Those of the agent's that pass. */
  private readonly headerNames: readonly string[];
  private readonly budget = new AbortController();
  private readonly divergence = new AbortController();
  private readonly misfit = new AbortController();
  /** By the call's route and body, until a retry of it succeeds. */
  private readonly faults = new Map<string, string>();
  private readonly agentPids = new Set<number | undefined>();
  /** Connections whose process was not found, and that called before the first reply. */
  private readonly unknownConnections = new Set<number>();
  private hasReplied = false;

  constructor(
    link: Link,
    private readonly options: TunnelOptions,
  ) {
    this.calls = new AgentCalls(link, (call) => void this.serve(call).catch((error) => call.reply.cut(error)));
    this.forwarder = new Forwarder(options.gateway, options.sessionId);
    const ruleHeaders = options.agent.callRules
      .flatMap((rule) => Object.keys(rule.headers ?? {}))
      .filter((name) => ![...OURS, ...FRAMING].includes(name.toLowerCase()));
    this.headerNames = [...new Set([...REQUEST_HEADERS, ...ruleHeaders])];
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
    return `http://127.0.0.1:${await this.calls.listen(agent.isSingleProcess || refusesTools, this.headerNames)}`;
  }

  /** Takes effect at once: no call gets through afterwards, and those under way are dropped. */
  revoke(): void {
    this.options.toolCalls.revoke();
    this.calls.revoke();
  }

  close(): Promise<void> {
    this.revoke();
    return this.calls.close();
  }

  private async serve(call: AgentCall): Promise<void> {
    const { method, url, reply } = call;
    const { agent, toolCalls, refusesTools } = this.options;
    const [path = "", query] = url.split("?");
    const route = UNVERSIONED_ROUTE.test(path) ? `/v1${path}` : path;
    if (route === MCP_ROUTE && toolCalls.tools.length > 0) return this.serveTools(call);
    if (!MODEL_ROUTE.test(route) || (method !== "GET" && method !== "POST")) return refuse(reply, NOT_FOUND);

    const isSse = query !== undefined && new URLSearchParams(query).get("alt") === "sse";
    const isChecked = (agent.isSingleProcess || refusesTools) && method === "POST";
    const found = isChecked ? this.callerOf(call) : "agent";
    // A program of the policy's could otherwise void the episode, by offering tools.
    const mustOfferNone = refusesTools && (found === "agent" || !this.hasReplied);
    const caller = agent.isSingleProcess ? found : "agent";
    if (caller === "foreign") return this.refuseForeign(call, route);
    const headers: HeaderFields = {
      "content-type": "application/json",
      ...pickHeaders(call.headers, this.headerNames),
    };
    if (caller === "unknown") headers[CALLER_HEADER] = caller;
    if (mustOfferNone) headers[REFUSE_TOOLS_HEADER] = "true";
    return this.callGateway(method === "POST" ? call : { ...call, ...NO_BODY }, { route, isSse, headers });
  }

  /** The policy has no say in what precedes the model's first reply, so whichever process calls until then is the agent. */
  private callerOf({ connection, pid }: AgentCall): Caller | "agent" {
    const { agentPids, unknownConnections, hasReplied } = this;
    const isEarly = !hasReplied && agentPids.size + unknownConnections.size < MAX_EARLY_CALLERS;
    if (isEarly && pid) agentPids.add(pid);
    else if (isEarly) unknownConnections.add(connection);
    if (agentPids.has(pid)) return "agent";
    return hasReplied && agentPids.size > 0 && !unknownConnections.has(connection) ? "foreign" : "unknown";
  }

  /** The session only counts it. It takes no turn, stops no clock, and cannot be a fault or decide the outcome. */
  private async refuseForeign(call: AgentCall, route: string): Promise<void> {
    const to = { route, isSse: false, headers: { [CALLER_HEADER]: "foreign" } };
    await this.forwarder.forward({ ...call, ...NO_BODY }, to).catch(() => undefined);
    refuse(call.reply, FOREIGN);
  }

  private async callGateway(call: AgentCall, { route, isSse, headers }: Forwarding): Promise<void> {
    const { clock, toolCalls, onReply } = this.options;
    const takesTurn = isModelCall(call.method, route);
    if (takesTurn) toolCalls.onModelCall();
    const endWait = takesTurn ? clock.wait() : undefined;
    let end: CallEnd = "unanswered";
    const onStatus = (status: number): void => {
      if (status >= 400 && status < 500) end = "refused";
      if (status !== 200 || call.method !== "POST" || this.hasReplied) return;
      this.hasReplied = true;
      this.calls.fixCallers();
    };
    try {
      const state = await call.state;
      if (takesTurn && state) headers[STATE_HEADER] = state;
      const reply = await this.forwarder.forward(call, { route, isSse, headers, onStatus });
      if (!reply) return;
      const error = reply.headers[ERROR_HEADER] ?? (reply.status === 200 ? null : `HTTP ${reply.status}`);
      const replyId = reply.headers[REPLY_HEADER];
      // A call for no tokens names no reply and takes no turn, so it is charged like a refused one.
      if (error === null) end = replyId ? "answered" : "refused";
      if (error === null && replyId) onReply(replyId);
      if (takesTurn) this.lastError = error;
      if (error === "budget_exhausted") this.budget.abort();
      if (error === "diverged") this.divergence.abort();
      if (error === "tools_unsupported") this.misfit.abort();
      const isFault = error !== null && !NOT_A_TUNNEL_FAULT.includes(error);
      this.setFault(route, call.body, isFault ? `answered a model call with ${error}` : null);
    } catch (error) {
      this.setFault(route, call.body, `failed: ${messageOf(error)}`);
      refuse(call.reply, UNREACHABLE);
    } finally {
      endWait?.(end);
    }
  }

  private setFault(route: string, body: Rope, fault: string | null): void {
    // Spares the usual call a pass over its body.
    if (fault === null && this.faults.size === 0) return;
    const key = body.pieces
      .reduce((hash, piece) => hash.update(piece), createHash("sha256").update(route))
      .digest("hex");
    if (fault === null) this.faults.delete(key);
    else this.faults.set(key, `the gateway at ${this.options.gateway.address} ${fault}`);
  }

  private async serveTools({ method, body, reply }: AgentCall): Promise<void> {
    const abandoned = new AbortController();
    reply.onLeave(() => abandoned.abort());
    const answer = await serveMcp(this.options.toolCalls, method, body.bytes(), abandoned.signal);
    sendJson(reply, answer.status, answer.body);
  }
}
