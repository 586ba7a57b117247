// These digests are stored, so their definitions are part of the store's format.
import { hash } from "node:crypto";
import type { TokenArrays } from "./tokens.js";

/** SHA-256 of a prompt's compact JSON, such as `[1,2,3]`: the very bytes that go on the wire. */
export function promptDigest(promptJson: string | Buffer): string {
  return hash("sha256", promptJson);
}

export function sampleDigest({ ids, logprobs }: TokenArrays): string {
  return hash("sha256", JSON.stringify([ids, logprobs]));
}
