// An image stands in a message's text as a mark that holds its digest, so all that compares or edits text keeps its place.

export interface Image {
  /** SHA-256 of `bytes`, in hex. */
  readonly digest: string;
  readonly mediaType: string;
  readonly width: number;
  readonly height: number;
  /** The file as the agent sent it. The engine and the trainer get the same. */
  readonly bytes: Buffer;
}

/** The ids that stand for an image, by their places in the whole prompt. `end` is excluded. */
export interface ImageSpan {
  readonly digest: string;
  readonly start: number;
  readonly end: number;
}

/** A noncharacter, which Unicode keeps for a program's own use. */
const EDGE = "\uFDEF";
const MARK = new RegExp(`${EDGE}image:([0-9a-f]{64})${EDGE}`);
const FORGED = new RegExp(`${EDGE}(?=image:)`, "g");

export const imageMark = (digest: string): string => `${EDGE}image:${digest}${EDGE}`;

/** For all text from outside, where images are shown: what looks like a mark stays text. */
export const withoutMarks = (text: string): string => text.replace(FORGED, "\uFFFD");

export type ContentPart = string | { readonly digest: string };

/** Text and images in order, with no empty text. */
export function contentParts(content: string): ContentPart[] {
  return content.split(MARK).flatMap((part, at): ContentPart[] => (at % 2 ? [{ digest: part }] : part ? [part] : []));
}

/** For people and graders. The start of its digest tells one image from another. */
export const imageName = (digest: string): string => `image ${digest.slice(0, 12)}`;

export const withImagesNamed = (content: string): string =>
  contentParts(content)
    .map((part) => (typeof part === "string" ? part : `[${imageName(part.digest)}]`))
    .join("");

/** In order. What the policy wrote is only ever text. */
export function imageDigests(messages: readonly { readonly role: string; readonly content: string }[]): string[] {
  return messages
    .flatMap(({ role, content }) => (role === "assistant" ? [] : contentParts(content)))
    .flatMap((part) => (typeof part === "string" ? [] : part.digest));
}
