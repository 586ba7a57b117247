// Takes a folder with dashscope and trl, and writes Qwen3's tokenizer and template into another.
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readTiktoken } from "../../../dist/gateway/model/tokenizer-file.js";

const SPLIT = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const FIRST_ADDED = 151643;
const ADDED = [
  ...["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
  ...["tool_call", "tool_response", "think"].flatMap((name) => [`<${name}>`, `</${name}>`]),
];

const [sources, folder] = process.argv.slice(2);
const added = ADDED.map((content, at) => ({ id: FIRST_ADDED + at, content, special: content.startsWith("<|") }));
const tokenizer = await readTiktoken(join(sources, "dashscope/resources/qwen.tiktoken"), SPLIT, added);
const write = (name, value) => writeFileSync(join(folder, name), JSON.stringify(value));
mkdirSync(folder, { recursive: true });
copyFileSync(join(sources, "trl/chat_templates/qwen3.jinja"), join(folder, "chat_template.jinja"));
write("tokenizer_config.json", { eos_token: "<|im_end|>" });
write("tokenizer.json", {
  ...tokenizer,
  normalizer: { type: "NFC" },
  model: { ...tokenizer.model, ignore_merges: false },
});
