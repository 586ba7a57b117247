import type { IncomingMessage } from "node:http";
import { MAX_BODY_BYTES } from "../../src/shared/api.js";
import { messageOf } from "../../src/shared/errors.js";
import { excessOf } from "../../src/shared/json.js";
import { GatewayError } from "../errors.js";

/** An empty body reads as `{}`. */
export async function readJsonBody(incoming: IncomingMessage): Promise<unknown> {
  const chunks: Buffer[] = [];
  let size = 0;
  let body: unknown;
  try {
    // The request stays open on an early exit, so that the refusal can still be sent.
    for await (const chunk of incoming.iterator({ destroyOnReturn: false })) {
      size += chunk.length;
      if (size > MAX_BODY_BYTES) break;
      chunks.push(chunk);
    }
    if (size <= MAX_BODY_BYTES) body = JSON.parse(new TextDecoder().decode(Buffer.concat(chunks)) || "{}");
  } catch (error) {
    throw new GatewayError("invalid_request", `the body is not valid JSON: ${messageOf(error)}`);
  }
  if (size > MAX_BODY_BYTES) throw new GatewayError("request_too_large", `the body is over ${MAX_BODY_BYTES} bytes`);
  const excess = excessOf(body);
  if (excess) throw new GatewayError("invalid_request", `the body ${excess}`);
  return body;
}
