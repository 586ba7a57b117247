// Reads and checks the body of a request.
import type { IncomingMessage } from "node:http";
import { z } from "zod";
import { MAX_BODY_BYTES } from "../api.js";
import { describeIssues, messageOf } from "../errors.js";
import { excessInText, excessOf } from "../json.js";
import { ApiError } from "./errors.js";

const utf8 = new TextDecoder();

const notJson = (cause: unknown): ApiError =>
  new ApiError("invalid_request", `the body is not valid JSON: ${messageOf(cause)}`);

/** Past the limit, the rest is read and dropped, so that the refusal can still be sent. */
export function readChunks(incoming: IncomingMessage, maxBytes = MAX_BODY_BYTES): Promise<Buffer[]> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const refuse = (): void => {
      chunks.length = 0;
      incoming.off("data", keep).off("end", finish);
      reject(new ApiError("request_too_large", `the body is over ${maxBytes} bytes`));
    };
    const keep = (chunk: Buffer): void => {
      size += chunk.length;
      if (size > maxBytes) refuse();
      else chunks.push(chunk);
    };
    const finish = (): void => resolve(chunks.splice(0));
    const cutOff = (): void => void (incoming.readableEnded || reject(notJson("it was cut off")));
    incoming.on("data", keep).on("end", finish).on("error", cutOff).on("close", cutOff);
    if (incoming.destroyed) cutOff();
    if (Number(incoming.headers["content-length"]) > maxBytes) refuse();
  });
}

export const readBytes = async (incoming: IncomingMessage, maxBytes?: number): Promise<Buffer> =>
  Buffer.concat(await readChunks(incoming, maxBytes));

/** An empty body reads as `{}`. */
export const textOf = (bytes: Buffer): string => utf8.decode(bytes) || "{}";

function refuseExcess(excess: string | null): void {
  if (excess) throw new ApiError("invalid_request", `the body ${excess}`);
}

/** `prune` can take out lists of numbers that should not count against the limits. */
export function parseBody(bytes: Buffer, prune?: (value: unknown) => void): unknown {
  const text = textOf(bytes);
  refuseExcess(excessInText(text, prune !== undefined));
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw notJson(error);
  }
  prune?.(value);
  refuseExcess(excessOf(value));
  return value;
}

export const readJsonBody = async (incoming: IncomingMessage): Promise<unknown> => parseBody(await readBytes(incoming));

/** Checking depends on the body alone, so any failure of it is the client's fault, and must never look like ours. */
export function validate<T>(schema: z.ZodType<T>, body: unknown, path: readonly PropertyKey[] = []): T {
  try {
    return schema.parse(body);
  } catch (error) {
    throw new ApiError(
      "invalid_request",
      error instanceof z.ZodError ? describeIssues(error, path) : `the body cannot be read: ${messageOf(error)}`,
    );
  }
}

export type Validate = typeof validate;
