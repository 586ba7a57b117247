import { once } from "node:events";
import type { ServerHttp2Stream } from "node:http2";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { PassThrough } from "node:stream";
import { Backlog, MAX_CONNECTIONS, PID_HEADER } from "../link/connections.js";
import type { Callers } from "./callers.js";

/**
 * The port that the agent calls. It joins each connection to a stream of the host's, and reads nothing into the bytes.
 * It is the one part of the supervisor that the agent can reach, so everything that it holds is bounded.
 */
export class Relay {
  private readonly server = createServer({ noDelay: true, pauseOnConnect: true });
  private readonly sockets = new Set<Socket>();
  private readonly arrivals = new PassThrough({ objectMode: true });
  private readonly unjoined: AsyncIterator<Socket> = this.arrivals[Symbol.asyncIterator]();
  private readonly backlog = new Backlog();

  /** Without `callers`, it does not look for who holds a connection. */
  constructor(readonly callers: Callers | undefined) {
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on("connection", (socket) => {
      this.sockets.add(socket);
      this.arrivals.write(socket.on("error", () => undefined).once("close", () => this.sockets.delete(socket)));
    });
  }

  async listen(): Promise<{ port: number }> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    // From now on, an error costs only the connection that could not be accepted.
    this.server.on("error", () => undefined);
    return { port: (this.server.address() as AddressInfo).port };
  }

  /** Gives the stream to the next connection. */
  async join(stream: ServerHttp2Stream): Promise<void> {
    const socket: Socket = (await this.unjoined.next()).value;
    const pid = await this.callers?.pidOf(socket);
    if (stream.destroyed) return void socket.destroy();
    stream.respond({ ":status": 200, [PID_HEADER]: pid });
    socket.once("close", () => stream.end()).pipe(stream);
    stream.on("data", (chunk: Buffer) => socket.writable && (this.backlog.write(socket, chunk) || socket.destroy()));
    stream.once("end", () => socket.destroySoon());
  }

  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }
}
