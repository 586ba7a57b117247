// Puts each image's ids in place of the one that the template wrote for it.
import { type ImageSpan, imageDigests } from "../turn/images.js";
import { concatIds } from "../turn/tokens.js";
import type { Message } from "../turn/types.js";

export interface ImageIds {
  readonly tokenId: number;
  idsOf(digest: string): Promise<Uint32Array>;
}

/** `encoded` is what the template made of the messages, and has `before` ids before it in the prompt. */
export async function withImages(
  encoded: Uint32Array,
  messages: readonly Message[],
  before: number,
  source: ImageIds | undefined,
): Promise<{ ids: Uint32Array; spans: ImageSpan[] }> {
  if (!source) return { ids: encoded, spans: [] };
  const digests = imageDigests(messages);
  const written = encoded.reduce((count, id) => count + Number(id === source.tokenId), 0);
  if (written !== digests.length)
    throw new Error(`the chat template wrote ${written} image tokens for ${digests.length} images`);

  const parts: Uint32Array[] = [];
  const spans: ImageSpan[] = [];
  let [read, end] = [0, before];
  for (const digest of digests) {
    const at = encoded.indexOf(source.tokenId, read);
    const ids = await source.idsOf(digest);
    parts.push(encoded.subarray(read, at), ids);
    const start = end + at - read;
    [read, end] = [at + 1, start + ids.length];
    spans.push({ digest, start, end });
  }
  return { ids: concatIds([...parts, encoded.subarray(read)]), spans };
}
