// A fast path for images. An agent repeats them all in every call, and a group's episodes share their task's.
import { LRUCache } from "lru-cache";
import type { RequestCache } from "../http/read-request.js";
import type { Image } from "../turn/images.js";

const ENTRY_BYTES = 1024;

/** To compare an image's text is many times faster than to decode and hash it. */
export function knownImages(maxSize: number): RequestCache["imageMemo"] {
  const known = new LRUCache<string, { readonly base64: string; readonly image: Image }>({
    maxSize,
    sizeCalculation: ({ base64, image }) => base64.length + image.bytes.buffer.byteLength + ENTRY_BYTES,
  });
  return (readImage, base64) => {
    // A map hashes a long text by its length alone.
    const key = `${base64.length} ${base64.slice(-64)}`;
    const found = known.get(key);
    if (found?.base64 === base64) return found.image;
    const image = readImage(base64);
    known.set(key, { base64, image });
    return image;
  };
}
