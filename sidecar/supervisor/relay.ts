import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import type { Readable, Writable } from "node:stream";
import { frames, type RelayEvent, type ReplyHead } from "../link/protocol.js";
import { Callers } from "./callers.js";

const MAX_CALLS = 128;
const MAX_CONNECTIONS = 512;

const isForModel = ({ method, url = "" }: IncomingMessage): boolean => method === "POST" && url.startsWith("/v1");

function refuse(response: ServerResponse, status: number, code: string, message: string): void {
  const error = { message, type: "invalid_request_error", param: null, code };
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify({ error }));
}

/**
 * The port that the agent calls. It hands each whole request to the host, which decides what may pass. It is the one
 * part of the supervisor that the agent can reach, so everything that it holds is bounded.
 */
export class Relay {
  private readonly server: Server;
  private readonly waiting = new Map<number, ServerResponse>();
  private readonly callers = new Callers();
  private nextId = 0;
  private heldBytes = 0;

  constructor(
    private readonly events: Writable,
    private readonly maxBodyBytes: number,
  ) {
    this.server = createServer({ keepAliveTimeout: 0 }, (request, response) => this.receive(request, response));
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on("error", (error) => this.server.listening || events.destroy(error));
    this.server.listen(0, "127.0.0.1", () =>
      this.send({ type: "listening", port: (this.server.address() as AddressInfo).port }),
    );
  }

  /** Never pushes back: a slow reader must not stall the link, and a reply's size is bounded by its tokens. */
  async reply(id: number, { status, headers }: ReplyHead, body: Readable): Promise<void> {
    const request = this.waiting.get(id)?.writeHead(status, headers).req;
    if (request && status === 200 && isForModel(request)) this.callers.noteReply();
    for await (const chunk of body.iterator({ destroyOnReturn: false })) this.waiting.get(id)?.write(chunk);
    const response = this.waiting.get(id);
    this.waiting.delete(id);
    response?.end();
  }

  cut(id: number): void {
    this.waiting.get(id)?.destroy();
    this.waiting.delete(id);
  }

  close(): void {
    this.waiting.clear();
    this.server.close();
    this.server.closeAllConnections();
    this.events.end();
  }

  private receive(request: IncomingMessage, response: ServerResponse): void {
    const id = this.nextId++;
    const { socket } = request;
    let chunks: Buffer[] = [];
    let size = 0;
    const drop = (): void => {
      this.heldBytes -= size;
      size = 0;
      chunks = [];
    };
    // A pipelined request's response never hears of the socket closing, so both are watched.
    const done = (): void => {
      socket.off("close", done);
      drop();
      if (this.waiting.delete(id)) this.send({ type: "abandoned", id });
    };
    socket.setMaxListeners(0).once("close", done);
    response.once("close", done);

    const busy = (): void => refuse(response, 429, "too_many_calls", "too many calls are open at once in this sandbox");
    request.on("data", (chunk: Buffer) => {
      if (response.writableEnded) return;
      chunks.push(chunk);
      size += chunk.length;
      this.heldBytes += chunk.length;
      if (size > this.maxBodyBytes)
        refuse(response, 413, "request_too_large", `the body is over ${this.maxBodyBytes} bytes`);
      else if (this.heldBytes > 2 * this.maxBodyBytes) busy();
      if (response.writableEnded) drop();
    });
    request.once("end", async () => {
      if (response.writableEnded || socket.destroyed) return;
      if (this.waiting.size >= MAX_CALLS || this.events.writableLength > 2 * this.maxBodyBytes) return busy();
      this.waiting.set(id, response);
      const fromAgent = isForModel(request) ? await this.callers.isAgent(socket) : undefined;
      if (!this.waiting.has(id)) return;
      const headers = Object.fromEntries(Object.entries(request.headers).map(([name, value]) => [name, String(value)]));
      const base64Body = Buffer.concat(chunks.splice(0)).toString("base64");
      const { method = "", url: path = "" } = request;
      this.send({ type: "call", id, method, path, headers, base64Body, fromAgent });
    });
  }

  private send(event: RelayEvent): void {
    if (this.events.writable) for (const frame of frames(`${JSON.stringify(event)}\n`)) this.events.write(frame);
  }
}
