// Finds out whether a model sees images, which id stands for one, and how its template has to be given them.
import { z } from "zod";
import { imageMark } from "../turn/images.js";
import type { Message } from "../turn/types.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said } from "./probes.js";
import type { ChatTemplate } from "./template.js";
import type { ImageForm } from "./template-images.js";
import { readProcessorTemplate } from "./template-source.js";
import type { Tokenizer } from "./tokenizer.js";

/** What `config.json` says of images. */
export interface VisionConfig {
  /** The ids that may be the one which engines expand, the likeliest first. */
  readonly candidates: readonly number[];
  /** The ids to write for an image if no template does, and the one that engines expand. */
  readonly written: { readonly ids: readonly number[]; readonly token: number } | null;
  /** Every id that an engine's processor looks for, such as a video's. */
  readonly reserved: readonly number[];
  /** Its processor puts blank lines around an image. */
  readonly pads: boolean;
}

const MEDIA_TOKEN = /(^|_)(image|img|video|audio|vision|media|boi|eoi)_\w*(token|context)_(id|index)$/;

/** Null for a model that sees none. */
export const visionConfigSchema = z
  .looseObject({ thinker_config: z.looseObject({}).nullish().catch(null) })
  .transform(({ thinker_config, ...outer }): VisionConfig | null => {
    const config: Record<string, unknown> = { ...outer, ...thinker_config };
    const ids = (...names: string[]): number[] => names.flatMap((name) => z.int().safeParse(config[name]).data ?? []);
    const own = ids("image_token_id", "image_token_index", "media_placeholder_token_id");
    const opening = ids("boi_token_index", "boi_token_id");
    const isOff = config.vision_config === null || config.language_model_only === true;
    if (isOff || (own.length === 0 && !config.vision_config)) return null;

    const type = String(config.model_type);
    // Gemma 3's processor expands the token that opens an image. Qwen's and GLM's leave the frame to the prompt.
    const [token] = type === "gemma3" ? opening : own;
    const frame = type.startsWith("glm") ? "image" : "vision";
    const [start, end] = [ids(`${frame}_start_token_id`), ids(`${frame}_end_token_id`)];
    return {
      candidates: [...own, ...opening],
      written: token === undefined ? null : { ids: [...start, token, ...end], token },
      reserved: ids(...Object.keys(config).filter((name) => MEDIA_TOKEN.test(name))),
      pads: type === "gemma3" || type === "gemma3n",
    };
  });

export interface Vision {
  readonly token: number;
  readonly form: ImageForm;
}

const IMAGE = imageMark("0".repeat(64));
const IN_PARTS: ImageForm = { takesParts: true, spelling: "", inResults: "same" };
const PRINTED_PART = /type['"]: ?['"](image|text)/;

const occurrences = (text: string, part: string): number => text.split(part).length - 1;

/** The id that the template writes once for each image part. It `ignores` parts if it writes nothing for one. */
async function writtenBy(
  template: ChatTemplate,
  tokenizer: Tokenizer,
  { candidates }: VisionConfig,
): Promise<{ token: number; spelling: string } | "ignores" | null> {
  const trying = template.showing(IN_PARTS);
  const texts = [0, 1, 2].map((count) => trying.trial([{ role: "user", content: IMAGE.repeat(count) + MARK.user }]));
  const [, one, two] = texts;
  if (!one || !two || one === two || PRINTED_PART.test(one)) return "ignores";

  const encoded = await Promise.all(texts.map((text) => tokenizer.encode(text ?? "")));
  const oncePerImage = [...new Set(encoded[1])].filter(
    (id) =>
      tokenizer.isControl(id) && encoded.every((ids, count) => ids.filter((each) => each === id).length === count),
  );
  // Llama 4's configuration names none but those that the token expands to.
  const token =
    candidates.find((id) => oncePerImage.includes(id)) ?? (oncePerImage.length > 1 ? undefined : oncePerImage[0]);
  if (token === undefined) return null;
  const [short = "", long = ""] = [one, two].map((text) => text.split(MARK.user)[0]);
  return { token, spelling: long.startsWith(short) ? long.slice(short.length) : tokenizer.decode([token]) };
}

/** Whether each image is written once, and no text is lost. */
function showsAll(template: ChatTemplate, tokenText: string, role: "user" | "tool"): boolean {
  const call = callingReply({});
  const content = `${MARK.result}${IMAGE}${MARK.other}${IMAGE}`;
  const messages: Message[] =
    role === "user" ? [{ role, content }] : [said("user"), call, { ...resultFor(call), content }];
  const text = template.trial(messages, role === "user" ? [] : PROBE_TOOLS) ?? "";
  const hasTexts = text.includes(MARK.result) && text.includes(MARK.other);
  return hasTexts && occurrences(text, tokenText) === 2;
}

/** Null if there is no way to show this model an image. */
export async function learnVision(
  folder: string,
  config: VisionConfig,
  template: ChatTemplate,
  tokenizer: Tokenizer,
): Promise<Vision | null> {
  let found = await writtenBy(template, tokenizer, config);
  const takesParts = found !== "ignores";
  // The processor's template only tells how an image is spelled, as it often knows no tools.
  const processors = takesParts ? undefined : await readProcessorTemplate(folder);
  const other = processors && template.withText(processors);
  if (other) found = await writtenBy(other, tokenizer, config);
  if (found === "ignores") {
    const { written } = config;
    const isKnown = written?.ids.every((id) => tokenizer.isControl(id));
    found = written && isKnown ? { token: written.token, spelling: tokenizer.decode(written.ids) } : null;
  }
  if (!found) return null;

  const { token, spelling } = found;
  const tokenText = tokenizer.decode([token]);
  const form = (["same", "after", "spelled"] as const)
    .map((inResults) => ({ takesParts, spelling, inResults, padded: config.pads ? tokenText : undefined }))
    .find((each) => (["user", "tool"] as const).every((role) => showsAll(template.showing(each), tokenText, role)));
  return form ? { token, form } : null;
}
