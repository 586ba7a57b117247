// Writes a reply in its dialect, whole or as a stream.
import { ERROR_HEADER, REPLY_HEADER } from "../../common/api.js";
import { randomId } from "../../common/digest.js";
import { errorReply } from "../../common/http/errors.js";
import { type ReplySink, sendError } from "../../common/http/reply-sink.js";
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
  private hasBegun = false;
  private keepAlive: NodeJS.Timeout | undefined;
  private start: ReplyStart = { id: "", promptLength: 0 };
  private isTurn = true;

  /** The client must still be there. */
  constructor(
    private readonly out: ReplySink,
    private readonly dialect: Dialect,
    private readonly request: DialectRequest,
    private readonly keepAliveMs: number,
  ) {
    out.onLeave(() => {
      clearInterval(this.keepAlive);
      this.departure.abort();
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
    this.clientLeft.throwIfAborted();
    this.keepAlive = setInterval(() => {
      if (stream || ++periods >= GRACE_PERIODS) this.out.write(this.opening() + (stream?.keepAlive() ?? "\n"));
    }, this.keepAliveMs);
  }

  /** For a client that asked for a stream. */
  write(deltas: readonly TextDelta[]): void {
    if (deltas.length === 0) return;
    this.out.write(deltas.reduce((text, delta) => text + this.request.stream?.delta(delta), this.opening()));
    this.keepAlive?.refresh();
  }

  /** Gives whether the whole reply was handed on. */
  complete(turn: Ended, tokens: TokenFields | undefined): boolean | Promise<boolean> {
    const { stream, whole } = this.request;
    clearInterval(this.keepAlive);
    // Made first, since an error can still be the status if this fails.
    const text = stream ? undefined : wireJson(whole(turn, tokens));
    return this.out.end(this.opening() + (text ?? stream?.close(turn, tokens)));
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
    const reply = errorReply(cause, this.dialect.errorBody);
    const { error, status, body } = reply;
    const { stream } = this.request;
    // The recorder has reported any failure to sample, and those all have a code.
    if (error !== cause) log.alarm(`a reply could not be written: ${error.message}`);
    clearInterval(this.keepAlive);
    if (!this.hasBegun) {
      sendError(this.out, reply);
    } else if (!stream && status >= 500) {
      // Clients retry a broken connection, and would take an error under status 200 for a reply.
      this.out.cut(error);
    } else {
      void this.out.end(stream?.error(error, status) ?? JSON.stringify(body), { [ERROR_HEADER]: error.code });
    }
  }

  /** Sets the headers, the first time. */
  private opening(): string {
    const { stream } = this.request;
    if (this.hasBegun) return "";
    this.hasBegun = true;
    this.out.begin(200, {
      "content-type": stream ? (stream.contentType ?? "text/event-stream") : "application/json",
      "cache-control": "no-cache",
      "x-accel-buffering": "no",
      ...(this.isTurn && { [REPLY_HEADER]: this.start.id }),
    });
    return stream?.open(this.start) ?? "";
  }
}
