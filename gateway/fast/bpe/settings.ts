// The tokenizers that the fast path takes: byte-level BPE, with no setting that it does not follow.
import { z } from "zod";
import { isRecord } from "../../../common/json.js";

const byteLevel = z.object({
  type: z.literal("ByteLevel"),
  add_prefix_space: z.literal(false),
  use_regex: z.boolean().default(true),
});
const cutting = z.discriminatedUnion("type", [
  z.object({ type: z.literal("Digits"), individual_digits: z.boolean() }),
  z.object({
    type: z.literal("Split"),
    pattern: z.object({ Regex: z.string() }),
    behavior: z.literal("Isolated"),
    invert: z.literal(false),
  }),
]);
export type PreTokenizerStep = z.output<typeof byteLevel | typeof cutting>;

const sequence = z
  .object({ type: z.literal("Sequence"), pretokenizers: z.array(z.union([cutting, byteLevel])).min(1) })
  .transform(({ pretokenizers }) => pretokenizers)
  .refine((steps) => steps.findIndex(({ type }) => type === "ByteLevel") === steps.length - 1);
const nfc = z.object({ type: z.literal("NFC") });
const noAffix = z.literal("").nullish();

export const settingsSchema = z.object({
  added_tokens: z.array(
    z.object({
      content: z.string().min(1),
      normalized: z.boolean(),
      single_word: z.boolean(),
      lstrip: z.boolean(),
      rstrip: z.boolean(),
    }),
  ),
  normalizer: z.union([nfc, z.object({ type: z.literal("Sequence"), normalizers: z.tuple([]) })]).nullish(),
  pre_tokenizer: z.union([byteLevel.transform((step): PreTokenizerStep[] => [step]), sequence]),
  model: z.object({
    type: z.literal("BPE"),
    dropout: z.literal(0).nullish(),
    continuing_subword_prefix: noAffix,
    end_of_word_suffix: noAffix,
    ignore_merges: z.boolean().nullish(),
    // The native tokenizer has checked these, and they are long.
    vocab: z.custom<Readonly<Record<string, number>>>(isRecord),
    merges: z.custom<readonly (string | readonly string[])[]>(Array.isArray),
  }),
});
export type Settings = z.output<typeof settingsSchema>;
