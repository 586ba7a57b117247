// Reads a folder's tokenizer.json. Kimi's models ship a tiktoken vocabulary and Python code instead, from which its equal is built.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../../common/errors.js";
import { readTextFile } from "../../common/text-file.js";
import { readModelJson } from "./files.js";

export const tokenizerJsonSchema = z.looseObject({
  added_tokens: z.array(z.looseObject({ id: z.int(), content: z.string(), special: z.boolean() })).default([]),
  decoder: z.looseObject({ type: z.string(), decoders: z.array(z.looseObject({ type: z.string() })).optional() }),
  model: z.looseObject({}),
});
export type TokenizerJson = z.output<typeof tokenizerJsonSchema>;

/** Byte-level vocabularies spell each unprintable byte as the next free character from U+0100. */
export function byteLevelAlphabet(): Map<string, number> {
  const alphabet = new Map<string, number>();
  let next = 256;
  for (let byte = 0; byte < 256; byte++) {
    const printable = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
    alphabet.set(String.fromCharCode(printable ? byte : next++), byte);
  }
  return alphabet;
}

const TIKTOKEN_FILE = "tiktoken.model";

const letters = (cases: string): string => String.raw`[${cases}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`;
const [UPPER, LOWER] = [letters(String.raw`\p{Lu}\p{Lt}`), letters(String.raw`\p{Ll}`)];
const word = (body: string): string => String.raw`[^\r\n\p{L}\p{N}]?${body}(?i:'s|'t|'re|'ve|'m|'ll|'d)?`;
/** How Kimi splits text before it merges. */
const SPLIT = [
  String.raw`\p{Han}+`,
  word(`${UPPER}*${LOWER}+`),
  word(`${UPPER}+${LOWER}*`),
  String.raw`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
].join("|");

const configSchema = z.object({
  auto_map: z.object({ AutoTokenizer: z.array(z.string().nullable()) }).optional(),
  added_tokens_decoder: z.record(z.string(), z.object({ content: z.string(), special: z.boolean().default(true) })),
});

async function readRanks(path: string): Promise<Map<string, number>> {
  const chars = new Map([...byteLevelAlphabet()].map(([char, byte]) => [byte, char]));
  const lines = (await readTextFile(path)).trimEnd().split("\n");
  return new Map(
    lines.map((line, at) => {
      const [, base64, rank] = line.match(/^(\S+) (\d+)$/) ?? [];
      if (!base64) throw new InputError(`${path}:${at + 1}: not a token and its rank`);
      return [Array.from(Buffer.from(base64, "base64"), (byte) => chars.get(byte)).join(""), Number(rank)];
    }),
  );
}

/** tiktoken merges the pair that makes the token of the lowest rank, so every way to split a token is a merge. */
function mergesOf(ranks: ReadonlyMap<string, number>): string[][] {
  const merges: string[][] = [];
  for (const [token] of [...ranks].sort((a, b) => a[1] - b[1]))
    for (let cut = 1; cut < token.length; cut++) {
      const halves = [token.slice(0, cut), token.slice(cut)];
      if (halves.every((half) => ranks.has(half))) merges.push(halves);
    }
  return merges;
}

/** `pattern` splits text before it is merged. */
export async function readTiktoken(
  path: string,
  pattern: string,
  added: TokenizerJson["added_tokens"],
): Promise<TokenizerJson> {
  const ranks = await readRanks(path);
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  const split = { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false };
  return {
    added_tokens: added.map((token) => ({ ...token, ...flags })),
    pre_tokenizer: { type: "Sequence", pretokenizers: [split, byteLevel] },
    decoder: byteLevel,
    model: { type: "BPE", ignore_merges: true, vocab: Object.fromEntries(ranks), merges: mergesOf(ranks) },
  };
}

async function readKimiTokenizer(folder: string): Promise<TokenizerJson> {
  const config = await readModelJson(folder, "tokenizer_config.json", configSchema);
  // The way to split is in the model's Python code, so it is known for these models only.
  if (!/^tokenization_(kimi|moonshot)\./.test(config.auto_map?.AutoTokenizer[0] ?? ""))
    throw new InputError(`--model: ${folder} has no tokenizer.json, and its ${TIKTOKEN_FILE} is not Kimi's`);
  const added = Object.entries(config.added_tokens_decoder).map(([id, token]) => ({ id: Number(id), ...token }));
  return readTiktoken(join(folder, TIKTOKEN_FILE), SPLIT, added);
}

/** A folder's tokenizer, from whichever form it has. */
export function readTokenizerFile(folder: string): Promise<TokenizerJson> {
  const isTiktoken = !existsSync(join(folder, "tokenizer.json")) && existsSync(join(folder, TIKTOKEN_FILE));
  return isTiktoken ? readKimiTokenizer(folder) : readModelJson(folder, "tokenizer.json", tokenizerJsonSchema);
}
