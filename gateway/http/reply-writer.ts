// Writes a reply on Node's own response, because only that can tell whether it was written in full.
import type { ServerResponse } from "node:http";
import { ERROR_HEADER, REPLY_HEADER } from "../../common/api.js";
import { randomId } from "../../common/digest.js";
import { errorReply } from "../../common/http/errors.js";
import { log } from "../../common/log.js";
import type { Dialect, DialectRequest, Ended } from "../dialects/dialect.js";
import type { TokenFields } from "../dialects/token-fields.js";
import { wireJson } from "../dialects/wire.js";
import type { Reply, ReplyStart, TextDelta } from "../turn/types.js";

/** A reply in one piece keeps its status open for this many keep-alive periods. Then it is padded with whitespace. */
const GRACE_PERIODS = 6;

const NOTHING: Omit<Reply, "id"> = {
  role: "assistant",
  content: "",
  reasoning: "",
  toolCalls: [],
  finishReason: "length",
  stopSequence: null,
  endedInReasoning: false,
  reasoningTokens: 0,
};

/** The status waits for the first text or keep-alive, so that an early failure is still an HTTP error. */
export class ReplyWriter {
  private readonly departure = new AbortController();
  private readonly isWritten: Promise<boolean>;
  private keepAlive: NodeJS.Timeout | undefined;
  private start: ReplyStart = { id: "", promptLength: 0 };
  private isTurn = true;

  /** The response's socket must still be open. */
  constructor(
    private readonly outgoing: ServerResponse,
    private readonly dialect: Dialect,
    private readonly request: DialectRequest,
    private readonly keepAliveMs: number,
  ) {
    const { socket } = outgoing.req;
    this.isWritten = new Promise((resolve) => {
      // Node also says "finish" when it gives up on a broken socket.
      outgoing.once("finish", () => resolve(!socket.destroyed && !socket.errored));
      outgoing.once("close", () => {
        clearInterval(this.keepAlive);
        if (!outgoing.writableEnded) this.departure.abort();
        resolve(false);
      });
    });
  }

  /** Fires if the client leaves before the reply is complete. */
  get clientLeft(): AbortSignal {
    return this.departure.signal;
  }

  begin(start: ReplyStart): void {
    const { stream } = this.request;
    let periods = 0;
    this.start = start;
    this.keepAlive = setInterval(() => {
      if (stream || ++periods >= GRACE_PERIODS) this.outgoing.write(this.opening() + (stream?.keepAlive() ?? "\n"));
    }, this.keepAliveMs);
  }

  /** For a client that asked for a stream. */
  write(deltas: readonly TextDelta[]): void {
    for (const delta of deltas) this.outgoing.write(this.opening() + this.request.stream?.delta(delta));
    if (deltas.length > 0) this.keepAlive?.refresh();
  }

  /** Gives whether the whole reply was handed to the operating system. */
  complete(turn: Ended, tokens: TokenFields | undefined): Promise<boolean> {
    const { stream, whole } = this.request;
    clearInterval(this.keepAlive);
    this.outgoing.end(this.opening() + (stream?.close(turn, tokens) ?? wireJson(whole(turn, tokens))));
    return this.isWritten;
  }

  /** For a call that asks for no tokens. There is no turn, so no header names one. */
  completeEmpty(promptLength: number): void {
    const id = randomId();
    this.start = { id, promptLength };
    this.isTurn = false;
    void this.complete({ reply: { id, ...NOTHING }, promptLength, replyLength: 0 }, undefined);
  }

  fail(cause: unknown): void {
    if (this.clientLeft.aborted) return;
    const { error, status, headers, body } = errorReply(cause, this.dialect.errorBody);
    const { stream } = this.request;
    // The recorder has reported any failure to sample, and those all have a code.
    if (error !== cause) log.alarm(`a reply could not be written: ${error.message}`);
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
    if (this.isTurn) this.outgoing.setHeader(REPLY_HEADER, this.start.id);
    return stream?.open(this.start) ?? "";
  }
}
