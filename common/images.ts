// What counts as an image, for a call and for a task alike.
import { imageDimensionsFromData } from "image-dimensions";
import { MAX_BODY_BYTES } from "./api.js";
import { InputError } from "./errors.js";

/** In base64, one such image still fits in a body. */
export const MAX_IMAGE_BYTES = 20 * 2 ** 20;
/** Of the largest square. Python's imaging library takes not much more for an attack. */
const MAX_SIDE = 8192;
export const MAX_IMAGES = 500;
/** Of a prompt's images together: as much as a body can hold in base64. */
export const MAX_PROMPT_IMAGE_BYTES = (MAX_BODY_BYTES / 4) * 3;
/** Of a prompt's images together. The engine decodes them all, and a blank one of any size is a small file. */
export const MAX_PROMPT_PIXELS = 32 * MAX_SIDE ** 2;
const TYPES = ["png", "jpeg", "webp", "gif"];

/** How those four types of file begin in base64. */
export const BASE64_START = "(?:iVBORw0KGgo|/9j/|UklGR|R0lGOD)";

export interface ImageHeader {
  readonly mediaType: string;
  readonly width: number;
  readonly height: number;
}

/** Agents know these words from Anthropic and from OpenAI, and some then go on without the image. */
export const UNREADABLE_IMAGE = "Could not process image. The image data you provided does not represent a valid image";

/** Goes by the file alone, since the type that comes with it is often a guess. Refusals begin in the vendors' words. */
export function imageHeader(bytes: Uint8Array): ImageHeader {
  if (bytes.length > MAX_IMAGE_BYTES)
    throw new InputError(`image exceeds 20 MB maximum: ${bytes.length} bytes > ${MAX_IMAGE_BYTES} bytes`);
  const { type = "", width = 0, height = 0 } = imageDimensionsFromData(bytes) ?? {};
  if (!TYPES.includes(type) || width * height === 0)
    throw new InputError(`${UNREADABLE_IMAGE}: it must be a PNG, JPEG, WebP or GIF file`);
  if (width * height > MAX_SIDE ** 2)
    throw new InputError(
      `image dimensions exceed max allowed size: ${width} by ${height} is more pixels than ${MAX_SIDE} by ${MAX_SIDE}`,
    );
  return { mediaType: `image/${type}`, width, height };
}

export const dataUrl = (mediaType: string, bytes: Uint8Array): string =>
  `data:${mediaType};base64,${Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64")}`;

/** The data of a `data:` URL. Undefined for any other text. */
export function dataOfUrl(url: string): string | undefined {
  const [head] = /^data:[^,]{0,200},/i.exec(url) ?? [];
  return head && url.slice(head.length);
}
