import { readFileSync } from "node:fs";
import { tokenizerJson } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";

export const NAMED_TOKENS = { bos_token: "<s>", eos_token: "</s>" };

/** What looks like a control token, in any maker's spelling. */
const CONTROL =
  /<[|｜][^<>\s'"]+>|<\w+\|>|｜DSML｜|\[\/?(?:[A-Z_]{3,}|gMASK)\]|<\/?(?:think|assistant|tool_call|\w+_of_\w+|\w+:(?:bos|eos))>/g;

/** A model folder for any template: a vocabulary of bytes, with the control tokens that the template spells. */
export function folderFor(path, moreTokens = []) {
  const template = readFileSync(path, "utf8");
  const tokenizer = tokenizerJson();
  const [{ id: firstId, ...flags }] = tokenizer.added_tokens;
  const spellings = new Set([...Object.values(NAMED_TOKENS), ...(template.match(CONTROL) ?? []), ...moreTokens]);
  tokenizer.added_tokens = [...spellings].map((content, at) => ({ ...flags, id: firstId + at, content }));
  return scratch({
    "tokenizer.json": JSON.stringify(tokenizer),
    "tokenizer_config.json": JSON.stringify(NAMED_TOKENS),
    "chat_template.jinja": template,
  });
}
