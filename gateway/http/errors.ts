import type { ContentfulStatusCode } from "hono/utils/http-status";
import { ERROR_HEADER } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { type ErrorCode, GatewayError } from "../../common/http/errors.js";
import type { Dialect } from "../dialects/dialect.js";

const STATUS: Record<ErrorCode, ContentfulStatusCode> = {
  invalid_request: 400,
  context_length_exceeded: 400,
  // Not 429, which clients would retry.
  budget_exhausted: 400,
  unauthorized: 401,
  not_found: 404,
  session_closed: 409,
  model_changed: 409,
  conflict: 409,
  request_too_large: 413,
  queue_full: 429,
  gateway_failed: 500,
  engine_failed: 502,
  unavailable: 503,
};

export interface ErrorReply {
  readonly error: GatewayError;
  readonly status: ContentfulStatusCode;
  readonly headers: Record<string, string>;
  readonly body: unknown;
}

export function errorReply(cause: unknown, dialect: Dialect): ErrorReply {
  const error = cause instanceof GatewayError ? cause : new GatewayError("gateway_failed", messageOf(cause));
  const status = STATUS[error.code];
  // OpenAI's and Anthropic's clients would try a 409 again.
  const final = status < 500 && { "x-should-retry": "false" };
  const headers = { "content-type": "application/json", [ERROR_HEADER]: error.code, ...final };
  return { error, status, headers, body: dialect.errorBody(error, status) };
}
