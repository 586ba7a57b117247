// What a message says: text, or with images, the parts that Chat Completions takes.
import * as z from "zod/mini";

const partSchema = z.union([
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({ type: z.literal("image_url"), image_url: z.object({ url: z.string() }) }),
]);
type Part = z.output<typeof partSchema>;

export const contentSchema = z.union([z.string(), z.array(partSchema)]);
export type Content = z.output<typeof contentSchema>;

export const imagePart = (mediaType: string, base64: string): Part => ({
  type: "image_url",
  image_url: { url: `data:${mediaType};base64,${base64}` },
});

/** The gateway puts a newline between two texts, and nothing beside an image. */
export function lines(...contents: readonly Content[]): Content {
  if (contents.every((each) => typeof each === "string")) return contents.join("\n");
  return contents.flatMap((each): Part[] => (typeof each === "string" ? [{ type: "text", text: each }] : each));
}

/** With `note` in place of each image. */
export const withoutImages = (content: Content, note: string): string =>
  typeof content === "string" ? content : content.map((part) => (part.type === "text" ? part.text : note)).join("\n");
