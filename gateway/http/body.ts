import type { IncomingMessage } from "node:http";
import { MAX_BODY_BYTES } from "../../src/shared/api.js";
import { messageOf } from "../../src/shared/errors.js";
import { excessOf } from "../../src/shared/json.js";
import { GatewayError } from "../errors.js";

export interface JsonBody {
  readonly value: unknown;
  readonly text: string;
}

export const readJsonBody = async (incoming: IncomingMessage): Promise<unknown> => (await readBody(incoming)).value;

/** An empty body reads as `{}`. `prune` can take out what should not count against the limits. */
export async function readBody(incoming: IncomingMessage, prune?: (value: unknown) => void): Promise<JsonBody> {
  const chunks: Buffer[] = [];
  let size = 0;
  let body: JsonBody | undefined;
  try {
    // The request stays open on an early exit, so that the refusal can still be sent.
    for await (const chunk of incoming.iterator({ destroyOnReturn: false })) {
      size += chunk.length;
      if (size > MAX_BODY_BYTES) break;
      chunks.push(chunk);
    }
    const text = size > MAX_BODY_BYTES ? null : new TextDecoder().decode(Buffer.concat(chunks)) || "{}";
    if (text !== null) body = { value: JSON.parse(text), text };
  } catch (error) {
    throw new GatewayError("invalid_request", `the body is not valid JSON: ${messageOf(error)}`);
  }
  if (!body) throw new GatewayError("request_too_large", `the body is over ${MAX_BODY_BYTES} bytes`);
  prune?.(body.value);
  const excess = excessOf(body.value);
  if (excess) throw new GatewayError("invalid_request", `the body ${excess}`);
  return body;
}
