// Answers one model call on Node's own response, because only that can tell whether a reply was written in full.

import type { ServerResponse } from "node:http";
import { ERROR_HEADER, REPLY_HEADER } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { errorReply } from "../../common/http/errors.js";
import { log } from "../../common/log.js";
import type { Dialect, DialectRequest } from "../dialects/dialect.js";
import type { TokenFields } from "../dialects/token-fields.js";
import { wireJson } from "../dialects/wire.js";
import type { Listener } from "../session/generation.js";
import type { Session } from "../session/session.js";
import type { ReplyStart, TextDelta, Turn } from "../turn/types.js";

export interface CallOptions {
  readonly keepAliveMs: number;
}

/** A reply in one piece keeps its status open for this many keep-alive periods. Then it is padded with whitespace. */
const GRACE_PERIODS = 6;

/** The status waits for the first text or keep-alive, so that an early failure is still an HTTP error. */
class Responder implements Listener {
  replied = false;
  private keepAlive: NodeJS.Timeout | undefined;
  private start: ReplyStart = { id: "", promptLength: 0 };

  constructor(
    private readonly outgoing: ServerResponse,
    private readonly dialect: Dialect,
    private readonly request: DialectRequest,
    private readonly keepAliveMs: number,
  ) {
    outgoing.once("close", () => clearInterval(this.keepAlive));
  }

  onAccepted(start: ReplyStart): void {
    const { stream } = this.request;
    let periods = 0;
    this.start = start;
    this.keepAlive = setInterval(() => {
      if (stream || ++periods >= GRACE_PERIODS) this.outgoing.write(this.opening() + (stream?.keepAlive() ?? "\n"));
    }, this.keepAliveMs);
  }

  onDelta(delta: TextDelta): void {
    if (!this.request.stream) return;
    this.outgoing.write(this.opening() + this.request.stream.delta(delta));
    this.keepAlive?.refresh();
  }

  reply(turn: Turn, tokens: TokenFields | undefined): void {
    const { stream, whole } = this.request;
    clearInterval(this.keepAlive);
    this.replied = true;
    this.outgoing.end(this.opening() + (stream?.close(turn, tokens) ?? wireJson(whole(turn, tokens))));
  }

  fail(cause: unknown): void {
    const { error, status, headers, body } = errorReply(cause, this.dialect.errorBody);
    const { stream } = this.request;
    clearInterval(this.keepAlive);
    if (!this.outgoing.headersSent) {
      this.outgoing.writeHead(status, headers).end(JSON.stringify(body));
    } else if (!stream && status >= 500) {
      // Clients retry a broken connection, and would take an error under status 200 for a reply.
      this.outgoing.destroy();
    } else {
      this.outgoing.addTrailers({ [ERROR_HEADER]: error.code });
      this.outgoing.end(stream?.error(error, status) ?? JSON.stringify(body));
    }
  }

  /** Sets the headers, the first time. */
  private opening(): string {
    const { stream } = this.request;
    if (this.outgoing.headersSent) return "";
    this.outgoing.setHeader("content-type", stream ? (stream.contentType ?? "text/event-stream") : "application/json");
    this.outgoing.setHeader("cache-control", "no-cache").setHeader("x-accel-buffering", "no");
    this.outgoing.setHeader(REPLY_HEADER, this.start.id);
    return stream?.open(this.start) ?? "";
  }
}

/** Its socket must still be open. Throws only before anything is written. */
export async function answerModelCall(
  session: Session,
  dialect: Dialect,
  request: DialectRequest,
  outgoing: ServerResponse,
  options: CallOptions,
): Promise<void> {
  const { socket } = outgoing.req;
  const responder = new Responder(outgoing, dialect, request, options.keepAliveMs);
  const exchange = session.call(request.call, (name) => outgoing.req.headers[name]?.toString(), responder);

  let ended = false;
  const end = (written: boolean): void => {
    if (ended) return;
    ended = true;
    try {
      exchange.end(written && responder.replied);
    } catch (error) {
      log.alarm(
        `a delivery could not be stored, so the turn is trained only if it is echoed or confirmed: ${messageOf(error)}`,
      );
    }
  };
  // Node also says "finish" when it gives up on a broken socket.
  outgoing.once("finish", () => end(!socket.destroyed && !socket.errored));
  outgoing.once("close", () => end(false));

  await exchange.turn.then(
    (turn) => ended || responder.reply(turn, session.tokenFields(turn)),
    (error: unknown) => ended || responder.fail(error),
  );
}
