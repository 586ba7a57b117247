// How every server of ours refuses a request.
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { messageOf } from "../errors.js";

/** Repeats an error's code, so that a proxy can act on it without knowing the dialect. */
export const ERROR_HEADER = "x-rollcage-error";

const STATUS = {
  invalid_request: 400,
  context_length_exceeded: 400,
  tools_unsupported: 400,
  // Not 429, which clients would retry.
  budget_exhausted: 400,
  unauthorized: 401,
  not_found: 404,
  session_closed: 409,
  model_changed: 409,
  conflict: 409,
  diverged: 409,
  request_too_large: 413,
  queue_full: 429,
  gateway_failed: 500,
  engine_failed: 502,
  unavailable: 503,
} satisfies Record<string, ContentfulStatusCode>;

export type ErrorCode = keyof typeof STATUS;
export const isErrorCode = (code: string): code is ErrorCode => Object.hasOwn(STATUS, code);

/** A failure that the client is told of. Programs read `code`, and people `message`. */
export class ApiError extends Error {
  override readonly name = "ApiError";

  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
  }
}

export type ErrorBody = (error: ApiError, status: number) => unknown;

/** The body that our own routes give too. */
export const openAiError: ErrorBody = ({ code, message }, status) => ({
  error: { message, type: status < 500 ? "invalid_request_error" : "server_error", param: null, code },
});

export interface ErrorReply {
  readonly error: ApiError;
  readonly status: ContentfulStatusCode;
  readonly headers: Record<string, string>;
  readonly body: unknown;
}

export function errorReply(cause: unknown, errorBody: ErrorBody = openAiError): ErrorReply {
  const error = cause instanceof ApiError ? cause : new ApiError("gateway_failed", messageOf(cause));
  const status = STATUS[error.code];
  // OpenAI's and Anthropic's clients would try a 409 again.
  const final = status < 500 && { "x-should-retry": "false" };
  const headers = { "content-type": "application/json", [ERROR_HEADER]: error.code, ...final };
  return { error, status, headers, body: errorBody(error, status) };
}
