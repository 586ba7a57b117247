// These digests are stored, so their definitions are part of the store's format.
import { createHash } from "node:crypto";

/** SHA-256 of a prompt's compact JSON, such as `[1,2,3]`: the very bytes that go on the wire. */
export function promptDigest(promptJson: string): string {
  return createHash("sha256").update(promptJson).digest("hex");
}

export function sampleDigest(ids: readonly number[], logprobs: readonly number[]): string {
  return createHash("sha256")
    .update(JSON.stringify([ids, logprobs]))
    .digest("hex");
}
