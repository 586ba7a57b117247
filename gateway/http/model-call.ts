// Answers one model call on Node's own response, because only that can tell whether a reply was written in full.
import type { IncomingMessage, ServerResponse } from "node:http";
import { ERROR_HEADER } from "../../src/shared/api.js";
import { messageOf } from "../../src/shared/errors.js";
import type { Dialect, DialectRequest } from "../dialects/dialect.js";
import type { Listener } from "../session/generation.js";
import type { RetryHint, Session } from "../session/session.js";
import type { Turn } from "../types.js";
import { errorReply } from "./errors.js";

export interface CallOptions {
  readonly keepAliveMs: number;
  readonly alarm: (message: string) => void;
}

function retryHint({ headers }: IncomingMessage): RetryHint {
  return {
    idempotencyKey: headers["idempotency-key"]?.toString() ?? null,
    isRetry: Number(headers["x-stainless-retry-count"]) > 0,
  };
}

/** A stream's status waits for its first text or keep-alive, so that an early failure is still an HTTP error. */
class Responder implements Listener {
  replied = false;
  private keepAlive: NodeJS.Timeout | undefined;

  constructor(
    private readonly outgoing: ServerResponse,
    private readonly dialect: Dialect,
    private readonly request: DialectRequest,
    private readonly keepAliveMs: number,
  ) {
    outgoing.once("close", () => clearInterval(this.keepAlive));
  }

  onAccepted(): void {
    const { stream } = this.request;
    if (stream)
      this.keepAlive = setInterval(() => this.outgoing.write(this.opened(stream.keepAlive())), this.keepAliveMs);
  }

  onDelta: Listener["onDelta"] = (delta) => {
    if (!this.request.stream) return;
    this.outgoing.write(this.opened(this.request.stream.delta(delta)));
    this.keepAlive?.refresh();
  };

  reply(turn: Turn): void {
    const { stream, whole } = this.request;
    clearInterval(this.keepAlive);
    this.replied = true;
    if (stream) this.outgoing.end(this.opened(stream.close(turn)));
    else this.outgoing.setHeader("content-type", "application/json").end(JSON.stringify(whole(turn)));
  }

  fail(error: unknown): void {
    const { status, headers, body } = errorReply(error, this.dialect);
    clearInterval(this.keepAlive);
    if (!this.outgoing.headersSent) {
      this.outgoing.writeHead(status, headers).end(JSON.stringify(body));
      return;
    }
    this.outgoing.addTrailers({ [ERROR_HEADER]: headers[ERROR_HEADER] });
    this.outgoing.end(this.request.stream?.error(body));
  }

  private opened(text: string): string {
    if (this.outgoing.headersSent) return text;
    this.outgoing.writeHead(200, {
      "content-type": "text/event-stream",
      "cache-control": "no-cache",
      "x-accel-buffering": "no",
    });
    return this.request.stream?.open() + text;
  }
}

/** Throws only before anything is written. */
export async function answerModelCall(
  session: Session,
  dialect: Dialect,
  body: unknown,
  outgoing: ServerResponse,
  options: CallOptions,
): Promise<void> {
  const { socket } = outgoing.req;
  if (socket.destroyed) return;
  const request = dialect.read(body);
  const responder = new Responder(outgoing, dialect, request, options.keepAliveMs);
  const exchange = session.call(request.call, retryHint(outgoing.req), responder);

  let ended = false;
  const end = (written: boolean): void => {
    if (ended) return;
    ended = true;
    try {
      exchange.end(written && responder.replied);
    } catch (error) {
      options.alarm(`a delivery could not be stored, so the turn is trained only if it is echoed: ${messageOf(error)}`);
    }
  };
  // Node also says "finish" when it gives up on a broken socket.
  outgoing.once("finish", () => end(!socket.destroyed && !socket.errored));
  outgoing.once("close", () => end(false));

  await exchange.turn.then(
    (turn) => ended || responder.reply(turn),
    (error: unknown) => ended || responder.fail(error),
  );
}
