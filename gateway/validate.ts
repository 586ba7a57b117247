import type { z } from "zod";
import { describeIssues } from "../src/shared/errors.js";
import { GatewayError } from "./errors.js";

/** Deeper JSON would overflow the stack somewhere, and look like a fault on our side. */
export const MAX_NESTING = 64;

export function validate<T>(schema: z.ZodType<T>, body: unknown): T {
  const parsed = schema.safeParse(body);
  if (!parsed.success) throw new GatewayError("invalid_request", describeIssues(parsed.error));
  return parsed.data;
}
