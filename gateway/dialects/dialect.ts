import type { GatewayError } from "../errors.js";
import type { ModelCall, TextDelta, Turn } from "../types.js";

/** Writes one streamed reply. Each method gives text that is ready for the wire. */
export interface StreamWriter {
  open(): string;
  delta(delta: TextDelta): string;
  keepAlive(): string;
  /** The tool calls and the ending. */
  close(turn: Turn): string;
  /** An error after the status has been sent. */
  error(body: unknown): string;
}

export interface DialectRequest {
  readonly call: ModelCall;
  /** Null when the client wants the reply in one piece. */
  readonly stream: StreamWriter | null;
  whole(turn: Turn): unknown;
}

/** A translation between one vendor's API and the one message form. It holds no token logic. */
export interface Dialect {
  /** Throws `invalid_request` for what cannot be honoured. */
  read(body: unknown): DialectRequest;
  errorBody(error: GatewayError, status: number): unknown;
}
