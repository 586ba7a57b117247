// Puts the images that messages mark where a template will show them, in the same order.
import { contentParts, imageDigests, imageMark } from "../turn/images.js";
import type { Message } from "../turn/types.js";
import { Shielded } from "./jinja/values.js";

export interface ImageForm {
  /** If not, an image is `spelling` in the message's text. */
  readonly takesParts: boolean;
  /** The image token, with any that frame it. */
  readonly spelling: string;
  /** An image in a tool's result is shown like a user's, in a user's message after the results, or by `spelling`. */
  readonly inResults: "same" | "after" | "spelled";
  /** The image token, if it is to stand between blank lines. */
  readonly padded?: string | undefined;
}

const MOVED = "[image below]";

/** Only some templates show an image in a result. */
export function withImagesMoved(messages: readonly Message[], { inResults }: ImageForm): readonly Message[] {
  if (inResults !== "after") return messages;
  const placed: Message[] = [];
  let marks = "";
  for (const [at, message] of messages.entries()) {
    const digests = message.role === "tool" ? imageDigests([message]) : [];
    const texts = (): string[] =>
      contentParts(message.content).map((part) => (typeof part === "string" ? part : MOVED));
    placed.push(digests.length > 0 ? { ...message, content: texts().join("") } : message);
    marks += digests.map(imageMark).join("");
    if (!marks || messages[at + 1]?.role === message.role) continue;
    placed.push({ role: "user", content: marks });
    marks = "";
  }
  return placed;
}

/** A message's content as the template takes it. Without an image, that is its text. */
export function contentWithImages(message: Message, form: ImageForm, shield: (text: string) => string): unknown {
  let parts = contentParts(message.content);
  const texts = parts.filter((part) => typeof part === "string");
  if (texts.length === parts.length) return message.content;
  if (!form.takesParts || (message.role === "tool" && form.inResults === "spelled"))
    return new Shielded(parts.map((part) => (typeof part === "string" ? shield(part) : form.spelling)).join(""));

  // Some templates join the texts, whose ends could then spell a token that neither does alone.
  const trimmed = texts.map((text) => text.trim());
  if (shield(trimmed.join("")) !== trimmed.map(shield).join(""))
    parts = [...parts.filter((part) => typeof part !== "string"), texts.join("")];
  return parts.map((part) => (typeof part === "string" ? { type: "text", text: part } : { type: "image" }));
}
