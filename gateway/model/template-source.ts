// A model's chat templates and the tokens that they know by name, from the files where `transformers` looks for them.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../../common/errors.js";
import { readTextFile } from "../../common/text-file.js";
import { readModelJson } from "./files.js";

export interface TemplateOverrides {
  /** The path of a Jinja template, in place of the model's own. */
  readonly chatTemplate?: string | undefined;
  readonly templateArgs?: Readonly<Record<string, unknown>> | undefined;
}

export interface TemplateSource {
  readonly chat: string;
  /** Some models ship a second template for requests with tools. */
  readonly toolUse: string;
  /** `bos_token` and the like. */
  readonly tokens: Readonly<Record<string, string>>;
  /** Arguments for every call. A request's own win. */
  readonly defaults: Readonly<Record<string, unknown>>;
}

const USUAL_TOKENS = ["bos_token", "eos_token", "pad_token", "unk_token"];

const token = z.union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)]);
const tokensSchema = z.looseObject({
  ...Object.fromEntries(USUAL_TOKENS.map((name) => [name, token.nullish()])),
  extra_special_tokens: z.record(z.string(), z.unknown()).catch({}),
});
const templatesSchema = z.object({
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
});

type Templates = Pick<TemplateSource, "chat" | "toolUse">;

/** A model that takes images can have one template for its processor, and another for its tokenizer. */
const PROCESSOR_TEMPLATE = "chat_template.json";

async function listedIn(folder: string, file: string): Promise<Templates | undefined> {
  const { chat_template: listed } = await readModelJson(folder, file, templatesSchema);
  const named = (name: string): string | null | undefined =>
    Array.isArray(listed) ? listed.find((entry) => entry.name === name)?.template : listed;
  const chat = named("default");
  return chat ? { chat, toolUse: named("tool_use") ?? chat } : undefined;
}

export const readProcessorTemplate = async (folder: string): Promise<string | undefined> =>
  (await listedIn(folder, PROCESSOR_TEMPLATE))?.chat;

async function ownTemplates(folder: string): Promise<Templates> {
  const fromFile = async (name: string): Promise<string | undefined> =>
    existsSync(join(folder, name)) ? readTextFile(join(folder, name)) : undefined;
  const own = await fromFile("chat_template.jinja");
  if (own) return { chat: own, toolUse: (await fromFile("additional_chat_templates/tool_use.jinja")) ?? own };
  const listed = (await listedIn(folder, "tokenizer_config.json")) ?? (await listedIn(folder, PROCESSOR_TEMPLATE));
  if (listed) return listed;
  throw new InputError(`--model: ${folder} has no chat template; use the model's instruct version, or --chat-template`);
}

async function namedTokens(folder: string, { chat, toolUse }: Templates): Promise<Record<string, string>> {
  // A fingerprint covers these, so an unusual one counts only if a template names it.
  const mentioned = new Set((chat + toolUse).match(/(?<![\w<|.])\w+_token\b/g));
  const tokens: Record<string, string> = {};
  for (const file of ["special_tokens_map.json", "tokenizer_config.json"]) {
    const { extra_special_tokens: extra, ...fields } = await readModelJson(folder, file, tokensSchema);
    const named: Record<string, unknown> = { ...fields, ...extra };
    for (const name of [...USUAL_TOKENS, ...mentioned]) {
      const text = token.safeParse(named[name]).data;
      if (text) tokens[name] = text;
    }
  }
  return tokens;
}

export async function readTemplate(
  folder: string,
  { chatTemplate, templateArgs = {} }: TemplateOverrides,
): Promise<TemplateSource> {
  const given = chatTemplate ? await readTextFile(chatTemplate) : undefined;
  if (given === "") throw new InputError(`--chat-template: ${chatTemplate} is empty`);
  const templates = given ? { chat: given, toolUse: given } : await ownTemplates(folder);
  return { ...templates, tokens: await namedTokens(folder, templates), defaults: templateArgs };
}
