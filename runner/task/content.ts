// What one message of a prompt says: text, or with images, the parts that Chat Completions takes.
import { z } from "zod";
import { isRecord } from "../../common/json.js";

const TEXT_PARTS = ["text", "input_text", "output_text"];
const IMAGE_PARTS = ["image", "image_url", "input_image"];

/** In a task that has been read, `url` holds the file. Until then it can be a path, or empty for a column to fill. */
export interface ImagePart {
  readonly type: "image_url";
  readonly image_url: { readonly url: string };
}
export type Part = { readonly type: "text"; readonly text: string } | ImagePart;
/** It is a list only if it has an image. */
export type Content = string | readonly Part[];

export const imagePart = (url: string): ImagePart => ({ type: "image_url", image_url: { url } });
export const isImage = (part: Part): part is ImagePart => part.type === "image_url";

export const partsOf = (content: Content): readonly Part[] =>
  typeof content === "string" ? [{ type: "text", text: content }] : content;

/** Texts that touch become one, as the gateway would put a newline between them. */
export function contentOf(parts: readonly Part[]): Content {
  if (!parts.some(isImage)) return contentText(parts);
  const joined: Part[] = [];
  for (const part of parts) {
    const last = joined.at(-1);
    if (part.type === "text" && last?.type === "text") joined.splice(-1, 1, { ...last, text: last.text + part.text });
    else if (isImage(part) || part.text) joined.push(part);
  }
  return joined;
}

export const contentText = (content: Content, mention: (image: ImagePart) => string = () => "<image>"): string =>
  typeof content === "string" ? content : content.map((part) => (isImage(part) ? mention(part) : part.text)).join("");

/** Where OpenAI, Anthropic, Hugging Face and verl put an image's data or its path. Data comes first. */
const DATA_KEYS = ["bytes", "base64", "data"];
const SOURCE_KEYS = ["image_url", "image", "source", "url", "src", "path", "file_id"];

/** As a `data:` URL, or else the path or the URL that is given. Empty if there is none. */
export function imageSource(given: unknown, depth = 0): string {
  if (typeof given === "string") return given.trim();
  if (!isRecord(given) || depth > 2) return "";
  const data = DATA_KEYS.map((key) => given[key]).find(
    (value): value is string => typeof value === "string" && !!value,
  );
  if (data) return data.startsWith("data:") ? data : `data:;base64,${data}`;
  return SOURCE_KEYS.map((key) => imageSource(given[key], depth + 1)).find(Boolean) ?? "";
}

function contentWith(takesImages: boolean): z.ZodType<Content> {
  const part = z.looseObject({ type: z.string(), text: z.string().nullish() }).transform((given, context): Part => {
    const { type, text } = given;
    if (takesImages && IMAGE_PARTS.includes(type)) return imagePart(imageSource(given));
    if (IMAGE_PARTS.includes(type)) context.addIssue("is an image, which only a user's message or a result can hold");
    else if (!TEXT_PARTS.includes(type))
      context.addIssue(`is of the type ${type.slice(0, 40)}, and a prompt holds only text and images`);
    else if (text == null) context.addIssue("needs a text");
    return { type: "text", text: text ?? "" };
  });
  return z
    .preprocess(
      (given) => (typeof given === "string" ? partsOf(given) : given),
      z.array(part, "must be text, or a list of parts"),
    )
    .transform(contentOf);
}

export const contentSchema = contentWith(true);
export const textContentSchema = contentWith(false).transform((content) => contentText(content));
