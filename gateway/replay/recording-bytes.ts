// A recording as it travels between gateways.
import { createHash, type Hash } from "node:crypto";
import { decode, encode } from "@msgpack/msgpack";
import { z } from "zod";
import { Slices } from "../../common/async.js";
import { ApiError } from "../../common/http/errors.js";
import type { RecordedTurn } from "../store/replays.js";
import type { Recording } from "./recording.js";

/** It changes with the form of a recording, so that a gateway of another release refuses one that it would misread. */
const FORM = "rollcage recording 1";
const SEAL_BYTES = 32;
const newSeal = (): Hash => createHash("sha256").update(FORM);

const bytes = z.instanceof(Uint8Array);
/** MessagePack cannot hold all that JSON can, such as half a surrogate pair. The seal vouches for these texts. */
const json = z.string();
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
      bytes: bytes.transform((data) => Buffer.from(data.buffer, data.byteOffset, data.byteLength)),
    }),
  ),
});

export function writeRecording({ turns, images, ...facts }: Recording): Uint8Array[] {
  const written = turns.map((turn) => ({ ...turn, head: JSON.stringify(turn.head) }));
  const body = encode({ facts: JSON.stringify(facts), turns: written, images });
  return [newSeal().update(body).digest(), body];
}

export async function readRecording(sealed: Buffer): Promise<Recording> {
  const [body, seal, slices] = [sealed.subarray(SEAL_BYTES), newSeal(), new Slices()];
  for (let at = 0; at < body.length; at += Slices.BYTES) {
    const slice = body.subarray(at, at + Slices.BYTES);
    seal.update(slice);
    await slices.did(slice.length);
  }
  if (!seal.digest().equals(sealed.subarray(0, SEAL_BYTES)))
    throw new ApiError("invalid_request", "the body is not a recording as a gateway of this release gives it");
  const { facts, turns: written, images } = bodySchema.parse(decode(body));
  const turns: RecordedTurn[] = [];
  for (const turn of written) {
    turns.push({ ...turn, head: JSON.parse(turn.head) });
    await slices.did(turn.head.length);
  }
  return { ...JSON.parse(facts), turns, images };
}
