import { createHash, randomBytes } from "node:crypto";

/** 128 bits of SHA-256 over the value's JSON. */
export function digestOf(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}

/** 128 unguessable bits. */
export function randomId(): string {
  return randomBytes(16).toString("hex");
}
