import { once } from "node:events";
import type { Server } from "node:http";
import type { ServerHttp2Stream } from "node:http2";
import type { AddressInfo, Socket } from "node:net";
import {
  FrameWriter,
  type FromHost,
  type FromSandbox,
  frameReader,
  isModelCall,
  MAX_BACKLOG_BYTES,
  MAX_BODIES_HELD,
  MAX_CONNECTIONS,
  type ReplyFrame,
} from "../link/calls.js";
import { Bodies, writeDifference } from "../link/difference.js";
import type { RelaySpec, WorkState } from "../link/protocol.js";
import { Rope } from "../link/rope.js";
import { type AgentCall, agentServer } from "./agent-server.js";
import type { Callers } from "./callers.js";
import { findDifference } from "./find-difference.js";

interface Connection {
  readonly id: number;
  /** It is looked for at the first call. */
  pid?: Promise<number | undefined> | undefined;
}

interface OpenCall extends AgentCall {
  readonly head: Omit<Extract<FromSandbox, { type: "call" }>, "type" | "id">;
  id: number;
}

/**
 * The port that the agent calls. It sends each call to the host, which decides what becomes of it, and of a body only
 * what is new. It is the one part of the supervisor that the agent can reach, so everything that it holds is bounded.
 */
export class Relay {
  private readonly server: Server;
  private readonly connections = new Map<Socket, Connection>();
  private readonly calls = new Map<number, OpenCall>();
  private readonly bodies = new Bodies();
  private host: FrameWriter<FromSandbox> | undefined;
  private lastState: WorkState | null = null;
  private lastId = 0;

  /** Without `callers`, it does not look for who holds a connection. `look` gives nothing where no folder is watched. */
  constructor(
    private readonly spec: RelaySpec,
    private readonly callers: Callers | undefined,
    private readonly look: () => Promise<WorkState | undefined> | undefined,
  ) {
    const isBehind = (): boolean => (this.host?.unsentBytes ?? 0) > MAX_BODIES_HELD * spec.maxBodyBytes;
    this.server = agentServer(spec.maxBodyBytes, isBehind, (call) => {
      this.pass(call).catch(() => call.response.destroy());
    });
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on("connection", (socket) => {
      this.connections.set(socket, { id: ++this.lastId });
      socket.once("close", () => this.connections.delete(socket));
    });
  }

  /** Gives the stream the calls from now on. */
  join(stream: ServerHttp2Stream): void {
    this.host = new FrameWriter(stream);
    stream.respond({ ":status": 200 });
    stream.on(
      "data",
      frameReader(Number.POSITIVE_INFINITY, (message, bytes) => this.receive(message as FromHost, bytes)),
    );
    stream.once("end", () => stream.end());
  }

  async listen(): Promise<{ port: number }> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    // From now on, an error costs only the connection that could not be accepted.
    this.server.on("error", () => undefined);
    return { port: (this.server.address() as AddressInfo).port };
  }

  close(): void {
    this.server.close();
    for (const socket of this.connections.keys()) socket.destroy();
  }

  private async pass(call: AgentCall): Promise<void> {
    const { request, response } = call;
    const { method = "", url = "", socket } = request;
    const connection = this.connections.get(socket) as Connection;
    connection.pid ??= this.callers?.pidOf(socket);
    const pid = connection.pid && (await connection.pid);
    if (socket.destroyed) return;

    const headers: Record<string, string> = {};
    for (const name of this.spec.headers) {
      const value = request.headers[name];
      if (typeof value === "string") headers[name] = value;
    }
    const open = { head: { method, url, headers, connection: connection.id, pid }, id: 0, ...call };
    response.once("close", () => this.calls.delete(open.id) && this.host?.send({ type: "left", id: open.id }));
    this.send(open, findDifference(call.body, this.bodies));
  }

  /** A call that is sent again gets a new number. */
  private send(call: OpenCall, found?: ReturnType<typeof findDifference>): void {
    const { head, body } = call;
    const id = ++this.lastId;
    this.calls.delete(call.id);
    this.calls.set(id, call);
    call.id = id;
    this.bodies.keep(String(id), new Rope([body]), found?.difference);
    const state = isModelCall(head.method, head.url.split("?")[0] ?? "") ? this.look() : undefined;
    const difference = found && writeDifference(found.difference);
    this.host?.send({ type: "call", id, difference, hasState: state && true, ...head }, found?.added ?? [body]);
    const sendState = (now: WorkState | null = null): void => {
      this.host?.send({ type: "state", id, state: now === this.lastState ? undefined : now });
      this.lastState = now;
    };
    state?.then(sendState, () => sendState());
  }

  private receive(message: FromHost, bytes: Buffer): void {
    if (message.type === "fix-callers") this.callers?.fix();
    const call = "id" in message && this.calls.get(message.id);
    if (!call) return;
    if (message.type === "reply") this.reply(call, message, bytes);
    else if (message.type === "again") this.send(call);
    // What came before a cut still reaches the agent.
    else call.request.socket.destroySoon();
  }

  private reply({ response }: OpenCall, { id, status, headers, isLast }: ReplyFrame, bytes: Buffer): void {
    if (response.writableLength > 0 && this.backlog() + bytes.length > MAX_BACKLOG_BYTES) response.destroy();
    if (response.destroyed) return;
    if (status) response.statusCode = status;
    for (const name in headers) response.setHeader(name, headers[name] as string);
    if (isLast) this.calls.delete(id);
    if (isLast) response.end(bytes);
    else response.write(bytes);
  }

  private backlog(): number {
    let bytes = 0;
    for (const { writableLength } of this.connections.keys()) bytes += writableLength;
    return bytes;
  }
}
