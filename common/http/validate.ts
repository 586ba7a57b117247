import { z } from "zod";
import { describeIssues, messageOf } from "../errors.js";
import { GatewayError } from "./errors.js";

/** Checking depends on the body alone, so any failure of it is the client's fault, and must never look like ours. */
export function validate<T>(schema: z.ZodType<T>, body: unknown, path: readonly PropertyKey[] = []): T {
  try {
    return schema.parse(body);
  } catch (error) {
    throw new GatewayError(
      "invalid_request",
      error instanceof z.ZodError ? describeIssues(error, path) : `the body cannot be read: ${messageOf(error)}`,
    );
  }
}
