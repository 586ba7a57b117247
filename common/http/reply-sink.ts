import type { ServerResponse } from "node:http";
import type { ErrorReply } from "./errors.js";

export type HeaderFields = Record<string, string>;

/** Where the HTTP reply to a model call goes: to a socket, or straight on to a sandbox's link. */
export interface ReplySink {
  /** The client has left. What is written then is dropped. */
  readonly isGone: boolean;
  /** Called if the client leaves before the reply has ended. */
  onLeave(listener: () => void): void;
  begin(status: number, headers: HeaderFields): void;
  write(chunk: string | Buffer): void;
  /** Gives whether all of the reply was handed on. */
  end(chunk: string | Buffer, trailers?: HeaderFields): boolean | Promise<boolean>;
  /** Breaks the reply off, so that the client cannot take it for whole. */
  cut(cause: unknown): void;
}

/** A whole reply. With no value, it has no body. */
export function sendJson(reply: ReplySink, status: number, value?: unknown): void {
  reply.begin(status, value === undefined ? {} : { "content-type": "application/json" });
  void reply.end(JSON.stringify(value) ?? "");
}

/** A whole reply that says what went wrong. */
export function sendError(reply: ReplySink, { status, headers, body }: ErrorReply): void {
  reply.begin(status, headers);
  void reply.end(JSON.stringify(body));
}

/** On Node's own response, because only that can tell whether it was written in full. */
export class ResponseSink implements ReplySink {
  constructor(private readonly response: ServerResponse) {}

  get isGone(): boolean {
    return this.response.req.socket.destroyed;
  }

  onLeave(listener: () => void): void {
    this.response.once("close", () => this.response.writableEnded || listener());
  }

  begin(status: number, headers: HeaderFields): void {
    this.response.statusCode = status;
    for (const name in headers) this.response.setHeader(name, headers[name] as string);
  }

  write(chunk: string | Buffer): void {
    this.response.write(chunk);
  }

  end(chunk: string | Buffer, trailers?: HeaderFields): boolean | Promise<boolean> {
    const { response } = this;
    const { socket } = response.req;
    if (response.destroyed) return false;
    if (trailers) response.addTrailers(trailers);
    return new Promise((resolve) => {
      // Node also says "finish" when it gives up on a broken socket.
      response.once("finish", () => resolve(!socket.destroyed && !socket.errored));
      response.once("close", () => resolve(false)).end(chunk);
    });
  }

  cut(): void {
    this.response.destroy();
  }
}
