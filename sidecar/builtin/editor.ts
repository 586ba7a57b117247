import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { imageDimensionsFromData } from "image-dimensions";
import * as z from "zod/mini";
import { type Content, imagePart } from "./content.js";
import { MAX_OUTPUT_BYTES } from "./programs.js";

export const editSchema = z.object({
  action: z.enum(["view", "write", "replace"]),
  path: z.string(),
  text: z.optional(z.string()),
  old_text: z.optional(z.string()),
});

/** Given only where the model sees images. */
export const imageLimitsSchema = z.object({ max_bytes: z.int() });
export type ImageLimits = z.output<typeof imageLimitsSchema>;

function read(path: string): Buffer {
  if (!statSync(path).isFile()) throw new Error(`${path} is not a regular file`);
  return readFileSync(path);
}

function view(path: string, images: ImageLimits | undefined): Content {
  const content = read(path);
  const image = images && imageDimensionsFromData(content);
  if (image && content.length > images.max_bytes)
    throw new Error(`an image can have ${images.max_bytes} bytes at most`);
  if (image) return [imagePart(`image/${image.type}`, content.toString("base64"))];
  const rest = content.length - MAX_OUTPUT_BYTES;
  return content.subarray(0, MAX_OUTPUT_BYTES) + (rest > 0 ? `\n[${rest} more bytes; read them with bash]` : "");
}

/** Works on bytes, so that the rest of a file in another encoding is left as it was. */
export function edit(
  { action, path, text, old_text: oldText }: z.output<typeof editSchema>,
  images?: ImageLimits,
): Content {
  if (action === "view") return view(path, images);
  if (text === undefined) throw new Error(`${action} needs text`);
  if (action === "write") {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
    return `Wrote ${path}.`;
  }
  if (!oldText) throw new Error("replace needs old_text");
  const content = read(path);
  const at = content.indexOf(oldText);
  if (at < 0) throw new Error(`old_text is not in ${path}`);
  if (content.includes(oldText, at + 1)) throw new Error(`old_text is in ${path} more than once; give more of it`);
  writeFileSync(
    path,
    Buffer.concat([content.subarray(0, at), Buffer.from(text), content.subarray(at + Buffer.byteLength(oldText))]),
  );
  return `Edited ${path}.`;
}
