import { dataUrl } from "../../common/images.js";
import type { EngineRequest } from "./engine.js";

/** What an engine is sent: one id for each image, since it would tokenize anew a prompt that is already expanded. */
export function unexpandedIds({ promptIds, images }: Pick<EngineRequest, "promptIds" | "images">): number[] {
  const ids: number[] = [];
  const unpad = (id = -1): void => void ids.push(...(images?.unpadded?.get(id) ?? [id]));
  let at = 0;
  for (const { start, end } of images?.spans ?? []) {
    while (at < start) ids.push(promptIds[at++] as number);
    if (images?.unpadded) unpad(ids.pop());
    ids.push(images?.tokenId as number);
    at = end;
    if (images?.unpadded) unpad(promptIds[at++]);
  }
  return ids.concat(Array.from(promptIds.subarray(at)));
}

/** Servers fetch any other URL, and read a bare base64 that starts with a slash as a path. */
export const imageDataUrls = ({ images }: EngineRequest): string[] | undefined =>
  images?.spans.map(({ image }) => dataUrl(image.mediaType, image.bytes));
