// These digests are stored, so their definitions are part of the store's format.
import { hash } from "node:crypto";
import type { ImageSpan } from "./images.js";
import type { Routes } from "./routes.js";
import type { TokenArrays } from "./tokens.js";

/** SHA-256 of a prompt's compact JSON, such as `[1,2,3]`: the very bytes that go on the wire. */
export function promptDigest(promptJson: string | Buffer): string {
  return hash("sha256", promptJson);
}

export function sampleDigest({ ids, logprobs }: TokenArrays): string {
  return hash("sha256", JSON.stringify([ids, logprobs]));
}

/** Of a prompt's images and their places. */
export function imagesDigest(spans: readonly ImageSpan[]): string {
  return hash("sha256", JSON.stringify(spans.map(({ digest, start, end }) => [digest, start, end])));
}

/** The same for one byte an expert and for two, as a row's turns can differ in that. */
export function routesDigest({ experts }: Routes): string {
  const isNarrow = experts instanceof Uint8Array || experts.every((expert) => expert < 256);
  return hash("sha256", experts instanceof Uint16Array && isNarrow ? new Uint8Array(experts) : experts);
}
