import type { Validate } from "../../common/http/body.js";
import type { ApiError, ErrorBody } from "../../common/http/errors.js";
import type { Memory, Message, ModelCall, Reply, ReplyStart, TextDelta, Turn } from "../turn/types.js";
import type { ReadImage } from "./images.js";
import type { TokenFields } from "./token-fields.js";

/** What a dialect needs of a turn. */
export type Ended = Pick<Turn, "reply" | "promptLength" | "replyLength">;

/** Writes one streamed reply. Each method gives text that is ready for the wire. */
export interface StreamWriter {
  /** Server-sent events, unless it is set. */
  readonly contentType?: string;
  open(start: ReplyStart): string;
  delta(delta: TextDelta): string;
  /** A real event, since some clients' idle timers ignore comments, and one loses the reply over them. */
  keepAlive(): string;
  /** The tool calls and the ending. */
  close(turn: Ended, tokens?: TokenFields): string;
  /** An error after the status has been sent. */
  error(error: ApiError, status: number): string;
}

export interface DialectRequest {
  readonly call: ModelCall;
  /** Null when the client wants the reply in one piece. */
  readonly stream: StreamWriter | null;
  /** Only OpenAI's two dialects have a place for `tokens`. */
  whole(turn: Ended, tokens?: TokenFields): unknown;
}

/** The session's replies, for a request that names one in place of repeating it. */
export interface Recall {
  /** By their ids. */
  replies(): ReadonlyMap<string, Reply>;
  /** The conversation that ends with the reply, without its `instructions`. */
  conversation(replyId: string): readonly Message[] | undefined;
  /** Those of the call that gave the reply. */
  addedTools(replyId: string): readonly unknown[];
}

/** A translation between one vendor's API and the one message form. It holds no token logic. */
export interface Dialect {
  /**
   * Throws `invalid_request` for what cannot be honoured. Nothing may change `body`, or what `check` gives.
   * Without `readImage`, each image becomes a placeholder.
   */
  read(body: unknown, recall: Recall, check: Validate, readImage?: ReadImage, memory?: Memory): DialectRequest;
  readonly errorBody: ErrorBody;
}

/** A dialect that can be asked for a prompt's length. */
export interface CountingDialect extends Dialect {
  countBody(tokens: number): unknown;
}
