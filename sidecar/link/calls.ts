// All of an agent's calls, and their replies, go as frames on one HTTP/2 stream: a stream for each would cost more than
// the rest of a call. A frame is the lengths of its two parts, in 32 bits each, a message in JSON, and some bytes.
import type { Writable } from "node:stream";
import * as z from "zod/mini";

export const MAX_CONNECTIONS = 512;
export const MAX_CALLS = 128;
/** Of the bodies of all open calls, as a multiple of the largest body. */
export const MAX_BODIES_HELD = 2;
/** Of replies that wait for their readers. They never push back, since the agent's clock stands still until one has ended. */
export const MAX_BACKLOG_BYTES = 64 * 2 ** 20;
/** Half of what the gateway takes, so that its refusal of the headers, which would be our fault, cannot be provoked. */
export const MAX_HEADER_BYTES = 8192;

const PREFIX_BYTES = 8;
const MAX_MESSAGE_BYTES = 2 ** 20;

/** A call that can take a turn. Those that only count tokens take none. */
export const isModelCall = (method: string, path: string): boolean =>
  method === "POST" && /^\/(v1|messages)/.test(path) && !/(\/count_tokens|\/input_tokens|:countTokens)$/.test(path);

export const fromSandboxSchema = z.discriminatedUnion("type", [
  /** With the body, or the new bytes of its `difference`. */
  z.object({
    type: z.literal("call"),
    id: z.int(),
    method: z.string(),
    url: z.string(),
    headers: z.record(z.string(), z.string()),
    connection: z.int(),
    /** The process that holds the connection, if it was found. */
    pid: z.optional(z.int()),
    difference: z.optional(z.string()),
    /** A `state` follows. The call does not wait for it, so that the agent's clock stops at once. */
    hasState: z.optional(z.boolean()),
  }),
  /** A `WorkState`, or null if that cannot be told. It is left out if it is the same as the last. */
  z.object({ type: z.literal("state"), id: z.int(), state: z.optional(z.unknown()) }),
  z.object({ type: z.literal("left"), id: z.int() }),
]);
export type FromSandbox = z.output<typeof fromSandboxSchema>;

/** With the next bytes of the reply. The first has the status and the headers. */
export interface ReplyFrame {
  readonly type: "reply";
  readonly id: number;
  readonly status?: number;
  readonly headers?: Record<string, string>;
  readonly isLast?: boolean;
}

export type FromHost =
  | ReplyFrame
  | { type: "cut"; id: number }
  /** The difference could not be applied, so the call is to be sent whole. */
  | { type: "again"; id: number }
  /** From now on, a connection's process is named only if that has called before. */
  | { type: "fix-callers" };

export interface Refusal {
  readonly status: number;
  readonly code: string;
  readonly message: string;
}

export const TOO_MANY_CALLS: Refusal = {
  status: 429,
  code: "too_many_calls",
  message: "too many calls are open at once in this sandbox",
};

export const tooLarge = (maxBytes: number): Refusal => ({
  status: 413,
  code: "request_too_large",
  message: `the body is over ${maxBytes} bytes`,
});

export const refusalBody = ({ status, code, message }: Refusal): object => ({
  error: { message, type: status < 500 ? "invalid_request_error" : "server_error", param: null, code },
});

/** What is sent in one turn of the event loop goes in one write, and so wakes the other end once. */
export class FrameWriter<Message> {
  private readonly queue: Buffer[] = [];
  private queuedBytes = 0;

  constructor(private readonly stream: Writable) {}

  get unsentBytes(): number {
    return this.queuedBytes + this.stream.writableLength;
  }

  send(message: Message, bytes: readonly Buffer[] = []): void {
    const head = Buffer.from(" ".repeat(PREFIX_BYTES) + JSON.stringify(message));
    const length = bytes.reduce((sum, each) => sum + each.length, 0);
    head.writeUInt32BE(head.length - PREFIX_BYTES, 0);
    head.writeUInt32BE(length, 4);
    if (this.queue.length === 0) setImmediate(this.flush);
    this.queue.push(head, ...bytes);
    this.queuedBytes += head.length + length;
  }

  private readonly flush = (): void => {
    const frames = Buffer.concat(this.queue.splice(0), this.queuedBytes);
    this.queuedBytes = 0;
    if (this.stream.writable) this.stream.write(frames);
  };
}

/** Gives the function that takes the stream's chunks. It throws at what is no frame. Each frame's bytes are its own. */
export function frameReader(
  maxBytes: number,
  onFrame: (message: unknown, bytes: Buffer) => void,
): (chunk: Buffer) => void {
  const prefix = Buffer.alloc(PREFIX_BYTES);
  let [part, filled] = [prefix, 0];
  return (chunk) => {
    for (let at = 0; at < chunk.length; ) {
      const copied = chunk.copy(part, filled, at);
      at += copied;
      filled += copied;
      if (filled < part.length) return;
      const [whole, messageLength, length] = [part, prefix.readUInt32BE(0), prefix.readUInt32BE(4)];
      if (messageLength === 0 || messageLength > MAX_MESSAGE_BYTES || length > maxBytes)
        throw new Error("a frame is past its limits");
      [part, filled] = [whole === prefix ? Buffer.allocUnsafe(messageLength + length) : prefix, 0];
      if (whole !== prefix)
        onFrame(JSON.parse(whole.toString("utf8", 0, messageLength)), whole.subarray(messageLength));
    }
  };
}
