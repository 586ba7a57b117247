import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { digestOf } from "../../src/shared/digest.js";
import { InputError } from "../../src/shared/errors.js";
import { readTextFile } from "../../src/shared/text-file.js";
import type { Family } from "../families/family.js";
import { chooseFamily } from "../families/index.js";
import { readModelJson, tokenizerJsonSchema } from "./files.js";
import { ChatTemplate, type TemplateSource } from "./template.js";
import { Tokenizer } from "./tokenizer.js";

export interface PromptSettings {
  /** Whether earlier reasoning stays in the context, or the template decides as it would in deployment. */
  readonly reasoningHistory: "keep" | "template";
  /** Whether a special token that a message spells is ordinary text, or the token itself. */
  readonly specialTokens: "text" | "parse";
}

/** Everything about a model but its weights. */
export interface Model extends PromptSettings {
  readonly tokenizer: Tokenizer;
  readonly template: ChatTemplate;
  readonly family: Family;
  readonly stopIds: readonly number[];
  /** The context length that the model's files state. */
  readonly maxPositions: number | null;
  /** Ids recorded under one fingerprint must never be continued under another. */
  readonly fingerprint: string;
}

const namedToken = z
  .union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)])
  .nullish();
const namedTokens = z.object({
  bos_token: namedToken,
  eos_token: namedToken,
  pad_token: namedToken,
  unk_token: namedToken,
});
const tokenizerConfigSchema = namedTokens.extend({
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
});
const generationConfigSchema = z.object({ eos_token_id: z.union([z.int(), z.array(z.int())]).nullish() });
const positions = z.object({ max_position_embeddings: z.int().positive().nullish() });
const configSchema = positions.extend({ text_config: positions.nullish() });

async function readTemplate(folder: string): Promise<TemplateSource> {
  const { chat_template: listed, ...named } = await readModelJson(
    folder,
    "tokenizer_config.json",
    tokenizerConfigSchema,
  );
  const mapped = await readModelJson(folder, "special_tokens_map.json", namedTokens);
  const tokens = [...Object.entries(mapped), ...Object.entries(named)].flatMap(([name, text]) =>
    text ? [[name, text]] : [],
  );
  const byName = (name: string): string | null | undefined =>
    Array.isArray(listed) ? listed.find((entry) => entry.name === name)?.template : listed;

  const file = join(folder, "chat_template.jinja");
  const own = existsSync(file) ? await readTextFile(file) : undefined;
  const chat = own ?? byName("default");
  if (!chat) throw new InputError(`--model: ${folder} has no chat template; use the model's instruct version`);
  return { chat, toolUse: own ?? byName("tool_use") ?? chat, tokens: Object.fromEntries(tokens) };
}

export async function loadModel(folder: string, settings: PromptSettings, familyName?: string): Promise<Model> {
  const tokenizerJson = await readModelJson(folder, "tokenizer.json", tokenizerJsonSchema);
  const source = await readTemplate(folder);
  const generation = await readModelJson(folder, "generation_config.json", generationConfigSchema);
  const config = await readModelJson(folder, "config.json", configSchema);

  const tokenizer = new Tokenizer(tokenizerJson);
  const family = chooseFamily(source.chat, familyName);
  const stopSpellings = [family.endOfTurn, source.tokens.eos_token ?? ""];
  const stopIds = [...stopSpellings.map((text) => tokenizer.addedId(text)), generation.eos_token_id]
    .flat()
    .filter((id) => typeof id === "number");
  if (stopIds.length === 0) throw new InputError(`--model: ${folder} names no end-of-turn token (eos_token)`);

  const { reasoningHistory, specialTokens } = settings;
  return {
    reasoningHistory,
    specialTokens,
    tokenizer,
    template: new ChatTemplate(source, specialTokens === "text" ? (text) => tokenizer.shield(text) : (text) => text),
    family,
    stopIds: [...new Set(stopIds)],
    maxPositions: config.max_position_embeddings ?? config.text_config?.max_position_embeddings ?? null,
    fingerprint: digestOf([tokenizerJson, source, stopIds, family.name, reasoningHistory, specialTokens]),
  };
}
