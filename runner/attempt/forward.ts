// Takes an episode's calls to its gateway. One in another process is sent only the difference, where it has the base.
import http, { type IncomingHttpHeaders, type IncomingMessage } from "node:http";
import https from "node:https";
import type { Socket } from "node:net";
import { setImmediate as afterPoll } from "node:timers/promises";
import { randomId } from "../../common/digest.js";
import { BODY_HEADER, BODY_KEPT, DIFFERENCE_HEADER } from "../../common/http/model-request.js";
import type { HeaderFields, ReplySink } from "../../common/http/reply-sink.js";
import { writeDifference } from "../../sidecar/link/difference.js";
import type { Rope } from "../../sidecar/link/rope.js";
import type { GatewayClient } from "../gateways/client.js";
import type { AgentCall } from "../sandbox/agent-calls.js";

/** `timeout` ends only idle sockets, before any server would. */
const POOL = { keepAlive: true, keepAliveMsecs: 60_000, timeout: 4000 };
const POOLS = { http: new http.Agent(POOL), https: new https.Agent(POOL) };
const CONNECT_TIMEOUT_S = 10;
const REPLY_HEADERS = ["content-type", "cache-control"];

export interface Forwarding {
  readonly route: string;
  readonly isSse: boolean;
  /** They replace all of the agent's. */
  readonly headers: HeaderFields;
  /** Called before any of the reply is written. Without it, the reply is not passed on. */
  readonly onStatus?: (status: number) => void;
}

export interface Answer {
  readonly status: number;
  /** With the trailers. */
  readonly headers: HeaderFields;
}

export function pickHeaders(headers: IncomingHttpHeaders, names: readonly string[]): HeaderFields {
  const picked: HeaderFields = {};
  for (const name of names) {
    const value = headers[name];
    if (typeof value === "string" && /^[ -~]+$/.test(value)) picked[name] = value;
  }
  return picked;
}

function watchNewSocket(socket: Socket): void {
  // The pool would offer a socket that the gateway has closed, until our half is closed too.
  socket.once("end", () => socket.destroy());
  // Without a deadline, the agent would give up first, and the outage would count as its own failure.
  let isOpen = false;
  const giveUp = (): unknown => isOpen || socket.destroy(new Error(`no connection in ${CONNECT_TIMEOUT_S} s`));
  setTimeout(() => afterPoll().then(giveUp), CONNECT_TIMEOUT_S * 1000).unref();
  socket.once("encrypted" in socket ? "secureConnect" : "connect", () => {
    isOpen = true;
    socket.setNoDelay().setKeepAlive(true, POOL.keepAliveMsecs);
  });
}

/** Passes the gateway's reply on to the agent, and notes how it ended. */
class Passage implements ReplySink {
  private answer: Answer = { status: 0, headers: {} };

  constructor(
    private readonly agent: ReplySink,
    private readonly onStatus: Forwarding["onStatus"],
    private readonly resolve: (answer: Answer | null) => void,
    private readonly reject: (cause: unknown) => void,
  ) {
    agent.onLeave(() => resolve(null));
  }

  get isGone(): boolean {
    return this.agent.isGone;
  }

  onLeave(listener: () => void): void {
    this.agent.onLeave(listener);
  }

  begin(status: number, headers: HeaderFields): void {
    this.answer = { status, headers };
    if (!this.onStatus || this.isGone) return;
    this.onStatus(status);
    this.agent.begin(status, pickHeaders(headers, REPLY_HEADERS));
  }

  write(chunk: string | Buffer): void {
    if (this.onStatus) this.agent.write(chunk);
  }

  end(chunk: string | Buffer, trailers?: HeaderFields): boolean | Promise<boolean> {
    const { status, headers } = this.answer;
    const isWhole = !this.onStatus || this.agent.end(chunk);
    this.resolve(isWhole ? { status, headers: trailers ? { ...trailers, ...headers } : headers } : null);
    return isWhole;
  }

  cut(cause: unknown): void {
    this.reject(cause);
    if (this.onStatus && this.answer.status) this.agent.cut(cause);
  }
}

export class Forwarder {
  /** A session can have one tunnel after another, whose calls' numbers repeat. */
  private readonly name = randomId().slice(0, 16);
  /** The bodies that the gateway has said it keeps. */
  private readonly kept = new WeakSet<Rope>();

  constructor(
    private readonly gateway: Pick<GatewayClient, "sessionUrl" | "postDirectly">,
    private readonly sessionId: string,
  ) {}

  /**
   * Gives null if the agent leaves before the reply is whole, and rejects if the gateway does. Either cut is passed on,
   * but where the reply has not begun the agent is still to be answered.
   */
  forward(call: AgentCall, to: Forwarding): Promise<Answer | null> {
    return new Promise((resolve, reject) => {
      if (call.reply.isGone) return resolve(null);
      const { route, isSse, headers, onStatus } = to;
      const passage = new Passage(call.reply, onStatus, resolve, reject);
      const request = { sessionId: this.sessionId, route, isSse, headers, body: call.body };
      if (call.method === "POST" && this.gateway.postDirectly?.(request, passage)) return;
      this.send(call, to, passage).catch((error: unknown) => passage.cut(error));
    });
  }

  private async send(call: AgentCall, to: Forwarding, reply: ReplySink): Promise<void> {
    const { id, method, body, sent } = call;
    const url = this.gateway.sessionUrl(this.sessionId, to.isSse ? `${to.route}?alt=sse` : to.route);
    const headers = body.length > 0 ? { [BODY_HEADER]: `${this.name}-${id}`, ...to.headers } : to.headers;
    let answer: IncomingMessage | undefined;
    if (sent && this.kept.has(sent.base)) {
      const difference = writeDifference({ ...sent.difference, base: `${this.name}-${sent.difference.base}` });
      answer = await request(url, method, { [DIFFERENCE_HEADER]: difference, ...headers }, [sent.added], reply);
      // It has lost the base, as in a restart, or did not know this for a difference.
      const isInDoubt = answer && !answer.headers[BODY_HEADER] && Number(answer.statusCode) < 500;
      if (isInDoubt) answer = void answer?.on("error", () => undefined).resume();
    }
    answer ??= await request(url, method, headers, body.pieces, reply);
    if (!answer) return;
    if (answer.headers[BODY_HEADER] === BODY_KEPT) this.kept.add(body);
    const { statusCode = 0, headers: said } = answer;
    const begun = answer;
    reply.begin(statusCode, said as HeaderFields);
    begun.on("data", (chunk: Buffer) => reply.write(chunk)).on("error", (error) => reply.cut(error));
    begun.on("end", () => reply.end("", begun.trailers as HeaderFields));
  }
}

/** Resolves at the reply's headers, or with nothing if the agent has left. */
async function request(
  url: URL,
  method: string,
  headers: HeaderFields,
  body: readonly Buffer[],
  reply: ReplySink,
): Promise<IncomingMessage | undefined> {
  // If this process was busy, it first hears which of the pool's sockets have been closed.
  await afterPoll();
  if (reply.isGone) return undefined;
  const [client, agent] = url.protocol === "https:" ? [https, POOLS.https] : [http, POOLS.http];
  const length = body.reduce((sum, piece) => sum + piece.length, 0);
  const outgoing = client.request(url, {
    method,
    agent,
    headers: { "content-length": length, ...headers },
    auth: null,
  });
  reply.onLeave(() => outgoing.destroy());
  for (const piece of body) outgoing.write(piece);
  return new Promise((resolve, reject) => {
    outgoing.on("socket", (socket) => socket.connecting && watchNewSocket(socket));
    outgoing.on("response", resolve).on("error", reject).end();
  });
}
