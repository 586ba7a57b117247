export type ErrorCode =
  | "invalid_request"
  | "request_too_large"
  | "context_length_exceeded"
  | "budget_exhausted"
  | "unauthorized"
  | "not_found"
  | "session_closed"
  | "model_changed"
  | "conflict"
  | "queue_full"
  | "unavailable"
  | "engine_failed"
  | "gateway_failed";

export class GatewayError extends Error {
  override readonly name = "GatewayError";

  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}

/** Agents recognise this exact wording, and compact their history when they see it. */
export class PromptTooLong extends GatewayError {
  constructor(
    readonly tokens: number,
    maximum: number,
  ) {
    // A prompt that fills the window exactly is one token short of room for a reply.
    const needed = Math.max(tokens, maximum + 1);
    super(
      "context_length_exceeded",
      `prompt is too long: ${needed} tokens > ${maximum} maximum. This model's maximum context length is ${maximum} tokens.`,
    );
  }
}
