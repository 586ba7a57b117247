import { z } from "zod";
import { digestOf } from "../../common/digest.js";
import { InputError } from "../../common/errors.js";
import type { ExpertShape } from "../turn/routes.js";
import { chooseFamily } from "./choose-family.js";
import { expertShapeOf } from "./experts.js";
import type { Family } from "./families/family.js";
import type { ReplyFormat } from "./families/reply-reader.js";
import { readModelJson } from "./files.js";
import { unpaddedIds } from "./image-padding.js";
import { MARK, said, TEXT_REPLY } from "./probes.js";
import type { Parts } from "./round-trip.js";
import { after, Seams } from "./seam.js";
import { ChatTemplate } from "./template.js";
import { readTemplate, type TemplateOverrides } from "./template-source.js";
import { type LoadEncoder, Tokenizer } from "./tokenizer.js";
import { readTokenizerFile } from "./tokenizer-file.js";
import { learnVision, visionConfigSchema } from "./vision.js";

export interface PromptSettings {
  /** Whether earlier reasoning stays in the context, or the template decides as it would in deployment. */
  readonly reasoningHistory: "keep" | "template";
  /** Whether a special token that a message spells is ordinary text, or the token itself. */
  readonly specialTokens: "text" | "parse";
}

export interface ModelOverrides extends TemplateOverrides {
  /** A shipped family's name, or the path of a file. */
  readonly family?: string | undefined;
}

/** Everything about a model but its weights. */
export interface Model extends PromptSettings, ReplyFormat {
  readonly template: ChatTemplate;
  readonly seams: Seams;
  /** The model is shown tools, and its calls are understood. */
  readonly supportsTools: boolean;
  /** The context length that the model's files state. */
  readonly maxPositions: number | null;
  /** How many ids the model can sample, if its files say. Those that the tokenizer lacks are padding. */
  readonly vocabularySize: number | null;
  /** Null for a dense model, and where the files do not say. */
  readonly experts: ExpertShape | null;
  /** The id that its template writes once for each image. Null for a model that sees none. */
  readonly imageToken: number | null;
  /** With `imageToken`: it, and the other ids that engines and trainers take for a part of an image or a video. */
  readonly mediaTokens?: ReadonlySet<number>;
  /** Set where the engine pads each image. See `PromptImages`. */
  readonly unpadded?: ReadonlyMap<number, readonly number[]> | undefined;
  /** With `imageToken`: the model to use if it is shown no images. It takes the mark of one for text. */
  readonly textOnly?: Model;
  /** Ids recorded under one fingerprint must never be continued under another. */
  readonly fingerprint: string;
  /** The part of the fingerprint that the template and its settings make. */
  readonly templateDigest: string;
}

const generationConfigSchema = z.object({ eos_token_id: z.union([z.int(), z.array(z.int())]).nullish() });
const textConfigSchema = z.looseObject({
  max_position_embeddings: z.int().positive().nullish(),
  vocab_size: z.int().positive().nullish(),
  eos_token_id: generationConfigSchema.shape.eos_token_id.catch(null),
});
const configSchema = textConfigSchema.extend({ text_config: textConfigSchema.nullish() });

/** The token with which the template ends a reply, unless the same one ends its reasoning. */
function templateEndOfTurn(template: ChatTemplate): string {
  const rest = after(template.trial([said("user"), TEXT_REPLY, said("user")]), MARK.assistant);
  const token = rest?.match(/^\s*(<[^<>]+>|\[[^[\]]+\])/)?.[1] ?? "";
  const reasoned = template.trial([said("user"), { ...TEXT_REPLY, reasoning: MARK.reasoning }]);
  return after(reasoned, MARK.reasoning)?.split(MARK.assistant)[0]?.includes(token) ? "" : token;
}

export async function loadModel(
  folder: string,
  settings: PromptSettings,
  overrides: ModelOverrides = {},
  loadEncoder?: LoadEncoder,
): Promise<Model> {
  const tokenizerJson = await readTokenizerFile(folder);
  const source = await readTemplate(folder, overrides);
  const generation = await readModelJson(folder, "generation_config.json", generationConfigSchema);
  const config = await readModelJson(folder, "config.json", configSchema);
  const { reasoningHistory, specialTokens } = settings;

  const visionConfig = visionConfigSchema.parse(config);
  const added_tokens = tokenizerJson.added_tokens.map((token) =>
    visionConfig?.reserved.includes(token.id) ? { ...token, special: true } : token,
  );
  const tokenizer = new Tokenizer({ ...tokenizerJson, added_tokens }, loadEncoder);
  await tokenizer.encoder;
  const shield = (text: string): string => (specialTokens === "text" ? tokenizer.shield(text) : text);
  const partsFor = (family: Family): Parts => {
    const template = new ChatTemplate(source, family, shield);
    // The template is asked only where nobody has said what ends a reply.
    const isStated = family.stopTokens.length > 0 || generation.eos_token_id != null;
    const spellings = [
      ...family.stopTokens,
      source.tokens.eos_token ?? "",
      isStated ? "" : templateEndOfTurn(template),
    ];
    const ids = [...spellings.map((text) => tokenizer.addedId(text)), generation.eos_token_id].flat();
    return { template, tokenizer, family, stopIds: [...new Set(ids.filter((id) => typeof id === "number"))] };
  };
  const parts = await chooseFamily(overrides.family, folder, source.toolUse, partsFor);
  const { template, family } = parts;
  // A `config.json` often keeps its architecture's default, which in this vocabulary can be any token.
  const markers = family.markers.map((marker) => tokenizer.addedId(marker));
  const configured = [config.eos_token_id ?? [], config.text_config?.eos_token_id ?? []]
    .flat()
    .filter((id) => tokenizer.isControl(id) && !markers.includes(id));
  const stopIds = [...new Set([...parts.stopIds, ...configured])];
  if (stopIds.length === 0) throw new InputError(`--model: ${folder} names no end-of-turn token (eos_token)`);

  const stopTokens = stopIds.map((id) => tokenizer.decode([id]));
  const textOnly: Model = {
    ...parts,
    stopIds,
    reasoningHistory,
    specialTokens,
    seams: new Seams(template, stopTokens),
    supportsTools: template.rendersTools && family.readsCalls,
    maxPositions: config.max_position_embeddings ?? config.text_config?.max_position_embeddings ?? null,
    vocabularySize: config.text_config?.vocab_size ?? config.vocab_size ?? null,
    experts: expertShapeOf(config),
    imageToken: null,
    // Stores hold this digest, so the stop ids of `config.json` stay out of it.
    fingerprint: digestOf([tokenizerJson, source, parts.stopIds, family.identity, reasoningHistory, specialTokens]),
    templateDigest: digestOf([source, family.identity, reasoningHistory, specialTokens]),
  };
  const vision = visionConfig && (await learnVision(folder, visionConfig, template, tokenizer));
  if (!vision) return textOnly;

  // An engine would take these for an image that is missing, so no setting lets a message spell them.
  const reserved = [vision.token, ...visionConfig.reserved].filter((id) => tokenizer.isControl(id));
  const spellings = reserved.map((id) => tokenizer.decode([id]));
  const seeing = template.showing(vision.form, specialTokens === "text" ? shield : tokenizer.shieldOf(spellings));
  const unpadded = vision.form.padded ? await unpaddedIds(tokenizer) : undefined;
  const seams = new Seams(seeing, stopTokens);
  const mediaTokens = new Set(reserved.filter((id) => !stopIds.includes(id)));
  return { ...textOnly, template: seeing, seams, imageToken: vision.token, mediaTokens, unpadded, textOnly };
}
