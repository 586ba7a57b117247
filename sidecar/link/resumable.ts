// A byte stream that outlives its connections. Both ends of a remote link run one, under HTTP/2, which never sees a cut.
//
// A frame is a type and a 48-bit number. DATA has its length, and the bytes follow. ACK has the count of bytes received
// so far: it opens each connection, and is the heartbeat.
import { Duplex } from "node:stream";

const [ACK, DATA] = [0xa1, 0xd1];
const HEAD_BYTES = 7;
const MAX_DATA_BYTES = 64 * 1024;
const ACK_EVERY_BYTES = 1024 * 1024;
/** A writer waits while this much is unconfirmed. */
const WINDOW_BYTES = 16 * 1024 * 1024;
const MISSED_HEARTBEATS = 3;

function head(type: number, value: number): Buffer {
  const bytes = Buffer.alloc(HEAD_BYTES, type);
  bytes.writeUIntBE(value, 1, HEAD_BYTES - 1);
  return bytes;
}

interface Connection {
  readonly transport: Duplex;
  /** The other end has said where to go on from. */
  synced: boolean;
  unread: Buffer;
  missed: number;
  end(): void;
}

/** Emits "up" when a connection begins to carry data, and "down" when that one ends. */
export class ResumableStream extends Duplex {
  /** When the other end was last heard, by `performance.now()`. */
  heardAt = performance.now();
  private connection: Connection | undefined;
  private readonly unconfirmed: Buffer[] = [];
  private confirmed = 0;
  private written = 0;
  private received = 0;
  private reported = 0;
  private heldWrite: (() => void) | undefined;

  constructor(private readonly heartbeatMs: number) {
    super();
  }

  /** Replaces the present connection. It resolves when this one has ended or fallen silent. */
  attach(transport: Duplex): Promise<void> {
    this.connection?.end();
    return new Promise((resolve) => {
      const heartbeat = setInterval(() => {
        if (connection.missed++ < MISSED_HEARTBEATS) this.sendAck();
        else connection.end();
      }, this.heartbeatMs);
      const end = (): void => {
        if (this.connection !== connection) return;
        this.connection = undefined;
        clearInterval(heartbeat);
        transport.destroy();
        if (connection.synced) this.emit("down");
        resolve();
      };
      const connection: Connection = { transport, synced: false, unread: Buffer.alloc(0), missed: 0, end };
      this.connection = connection;
      for (const event of ["end", "close", "error"]) transport.on(event, end);
      transport.on("data", (chunk: Buffer) => this.readFrames(connection, chunk));
      if (this.destroyed || transport.destroyed) end();
      this.sendAck();
    });
  }

  /** HTTP/2's own flow control bounds what is pushed. */
  override _read(): void {}

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    // A copy, since the writer may use its buffers again.
    const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
    for (let at = 0; at < bytes.length; at += MAX_DATA_BYTES) {
      const piece = bytes.subarray(at, at + MAX_DATA_BYTES);
      this.unconfirmed.push(piece);
      this.written += piece.length;
      if (this.connection?.synced) this.sendData(piece);
    }
    this.heldWrite = done;
    this.releaseWrite();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.connection?.end();
    this.releaseWrite();
    done(error);
  }

  private releaseWrite(): void {
    if (this.written - this.confirmed > WINDOW_BYTES && !this.destroyed) return;
    const done = this.heldWrite;
    this.heldWrite = undefined;
    done?.();
  }

  private sendData(piece: Buffer): void {
    this.connection?.transport.write(Buffer.concat([head(DATA, piece.length), piece]));
  }

  private sendAck(): void {
    this.reported = this.received;
    this.connection?.transport.write(head(ACK, this.received));
  }

  private readFrames(connection: Connection, chunk: Buffer): void {
    connection.missed = 0;
    connection.unread = Buffer.concat([connection.unread, chunk]);
    while (this.connection === connection && connection.unread.length >= HEAD_BYTES) {
      const { unread } = connection;
      const [type, value] = [unread[0], unread.readUIntBE(1, HEAD_BYTES - 1)];
      const isData = type === DATA && connection.synced && value <= MAX_DATA_BYTES;
      if (type !== ACK && !isData) connection.end();
      const length = HEAD_BYTES + (isData ? value : 0);
      if (this.connection !== connection || unread.length < length) return;
      connection.unread = unread.subarray(length);
      this.heardAt = performance.now();
      if (isData) this.deliver(unread.subarray(HEAD_BYTES, length));
      else this.confirm(connection, value);
    }
  }

  private deliver(piece: Buffer): void {
    this.received += piece.length;
    if (this.received - this.reported >= ACK_EVERY_BYTES) this.sendAck();
    this.push(piece);
  }

  private confirm(connection: Connection, count: number): void {
    // Frames are received whole, so a true count lies between two pieces.
    while (this.confirmed < count && this.unconfirmed.length > 0)
      this.confirmed += this.unconfirmed.shift()?.length ?? 0;
    if (this.confirmed !== count) {
      this.destroy(new Error("the other end has started again, and remembers nothing"));
      return;
    }
    if (!connection.synced) {
      connection.synced = true;
      for (const piece of [...this.unconfirmed]) this.sendData(piece);
      this.emit("up");
    }
    this.releaseWrite();
  }
}
