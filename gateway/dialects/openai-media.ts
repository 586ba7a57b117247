// The parts of a message that are not text, in both of OpenAI's dialects.
import { z } from "zod";
import { isRecord } from "../../common/json.js";
import type { Lowering, MediaKind } from "./lowering.js";

const unchecked = z.unknown().optional();
/** They are read only where the model is shown images. */
export const mediaSchema = z.object({ image_url: unchecked, detail: unchecked, file: unchecked, file_data: unchecked });

/** Chat Completions nests what Responses has in the part itself. */
export function mediaText(
  kind: MediaKind,
  part: z.output<typeof mediaSchema>,
  role: string,
  lowering: Lowering,
): string {
  if (!lowering.showsImages) return lowering.placeholder(kind);
  const { url, detail } = isRecord(part.image_url) ? part.image_url : { url: part.image_url, detail: part.detail };
  // The engine's processor alone decides an image's size.
  if (detail === "low") lowering.ignore("an image's detail");
  if (kind === "image") return lowering.image({ url }, role);
  const { file_data: file } = isRecord(part.file) ? part.file : part;
  const isImage = kind === "file" && typeof file === "string" && file.startsWith("data:image/");
  return isImage ? lowering.image({ url: file }, role) : lowering.placeholder(kind);
}
