// A recording as it travels between gateways.
import { createHash } from "node:crypto";
import { decode, encode } from "@msgpack/msgpack";
import { z } from "zod";
import { ApiError } from "../../common/http/errors.js";
import type { Recording } from "./recording.js";

/** It changes with the form of a recording, so that a gateway of another release refuses one that it would misread. */
const FORM = "rollcage recording 1";
const SEAL_BYTES = 32;
const sealOf = (body: Uint8Array): Buffer => createHash("sha256").update(FORM).update(body).digest();

const bytes = z.instanceof(Uint8Array);
/** MessagePack cannot hold all that JSON can, such as half a surrogate pair. The seal vouches for these texts. */
const json = z.string().transform((text) => JSON.parse(text));
const bodySchema = z.object({
  facts: json,
  turns: z.array(
    z.object({ head: json, contextIds: bytes, sampledIds: bytes, logprobs: bytes, experts: bytes.nullable() }),
  ),
  images: z.array(
    z.object({
      digest: z.string(),
      mediaType: z.string(),
      width: z.int(),
      height: z.int(),
      bytes: bytes.transform((data) => Buffer.from(data)),
    }),
  ),
});

export function writeRecording({ turns, images, ...facts }: Recording): Uint8Array[] {
  const written = turns.map((turn) => ({ ...turn, head: JSON.stringify(turn.head) }));
  const body = encode({ facts: JSON.stringify(facts), turns: written, images });
  return [sealOf(body), body];
}

export function readRecording(sealed: Buffer): Recording {
  const body = sealed.subarray(SEAL_BYTES);
  if (!sealOf(body).equals(sealed.subarray(0, SEAL_BYTES)))
    throw new ApiError("invalid_request", "the body is not a recording as a gateway of this release gives it");
  const { facts, ...rest } = bodySchema.parse(decode(body));
  return { ...facts, ...rest };
}
