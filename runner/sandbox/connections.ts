import type { ClientHttp2Stream } from "node:http2";
import { Duplex } from "node:stream";
import { Semaphore } from "async-mutex";
import { z } from "zod";
import { Backlog, MAX_CONNECTIONS, PID_HEADER } from "../../sidecar/link/connections.js";
import type { Link } from "./link.js";

/** Streams that are opened ahead, so that a new connection does not wait for a round trip. */
const SPARE_STREAMS = 4;

const listeningSchema = z.object({ port: z.int() });

export interface Connection extends Duplex {
  /** The process that holds the other end, if it was found. */
  readonly pid: number | undefined;
}

/** The connections that are made to a port inside a sandbox, as sockets on the host. */
export class Connections {
  private readonly streams = new Semaphore(MAX_CONNECTIONS);
  private readonly sockets = new Set<Duplex>();
  private readonly backlog = new Backlog();
  private isRevoked = false;

  constructor(
    private readonly link: Link,
    private readonly onConnection: (socket: Connection) => void,
  ) {}

  /** Gives the port. Unless the callers are checked, no connection has a `pid`. */
  async listen(checksCallers: boolean): Promise<number> {
    const { port } = listeningSchema.parse(await this.link.control("PUT", "/relay", { checksCallers }));
    // These fail only if the sandbox is lost, which the agent's own command reports.
    for (let i = 0; i < SPARE_STREAMS; i++) this.acceptAll().catch(() => undefined);
    return port;
  }

  /** No further process will be found. The link keeps order, so this arrives before what is written next. */
  fixCallers(): void {
    this.link.control("POST", "/callers").catch(() => undefined);
  }

  /** Closes the host's sockets at once. The agent is not told, or it could exit by itself before it is stopped. */
  revoke(): void {
    this.isRevoked = true;
    for (const socket of this.sockets) socket.destroy();
  }

  async close(): Promise<void> {
    this.revoke();
    await this.link.control("DELETE", "/relay");
  }

  private async acceptAll(): Promise<void> {
    while (!this.isRevoked) {
      const [, release] = await this.streams.acquire();
      const stream = this.link.open("PUT", "/connections").once("close", release);
      await new Promise((resolve) =>
        stream.once("response", (headers) => resolve(this.accept(stream, Number(headers[PID_HEADER]) || undefined))),
      );
    }
  }

  private accept(stream: ClientHttp2Stream, pid: number | undefined): void {
    const socket = new Duplex({
      read: () => void stream.resume(),
      writev: (pieces, done) => {
        const hasRoom = this.backlog.write(stream, Buffer.concat(pieces.map(({ chunk }) => chunk)));
        done(hasRoom ? null : new Error("too many replies are unread"));
      },
      final: () => void socket.destroy(),
      destroy: (_error, done) => {
        this.sockets.delete(socket);
        stream.resume();
        if (!this.isRevoked) stream.end();
        done(null);
      },
    });
    this.sockets.add(socket);
    stream.on("data", (chunk: Buffer) => socket.destroyed || socket.push(chunk) || stream.pause());
    for (const event of ["end", "close"]) stream.once(event, () => socket.destroy());
    if (this.isRevoked) socket.destroy();
    else this.onConnection(Object.assign(socket, { pid }));
  }
}
