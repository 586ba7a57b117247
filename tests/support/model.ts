// A small model folder for the real tokenizer and template libraries, with the habits of Qwen3's template:
// results share one user turn, and reasoning from before the last user message is dropped.
import { Template } from "@huggingface/jinja";
import { Tokenizer } from "tokenizers";
import { scratch } from "./scratch.js";
import { toolCall } from "./tool-call.js";

export { toolCall };

const isPrintable = (byte) => (byte >= 33 && byte <= 126) || (byte >= 161 && byte !== 173);
const everyByte = [...Array(256).keys()];
const hidden = everyByte.filter((byte) => !isPrintable(byte));
const pieces = everyByte.map((byte) => String.fromCodePoint(isPrintable(byte) ? byte : 256 + hidden.indexOf(byte)));
const pieceBytes = everyByte.map((byte) => Buffer.of(byte));

const merges = [];
for (const word of ["hello", "user", "assistant", "system", "tool", "name", "bash"])
  for (let end = 2; end <= word.length; end++) {
    if (pieces.includes(word.slice(0, end))) continue;
    merges.push([word.slice(0, end - 1), word[end - 1]]);
    pieces.push(word.slice(0, end));
    pieceBytes.push(Buffer.from(word.slice(0, end)));
  }

const SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const ADDED = [...SPECIAL, "<tool_call>", "</tool_call>", "<think>", "</think>"];
export const VOCAB_SIZE = pieces.length + ADDED.length;
export const idOf = (token) => (ADDED.includes(token) ? pieces.length + ADDED.indexOf(token) : pieces.indexOf(token));
export const END = idOf("<|im_end|>");

export function tokenizerJson({ markerTokens = true } = {}) {
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  return {
    version: "1.0",
    added_tokens: (markerTokens ? ADDED : SPECIAL).map((content) => ({
      id: idOf(content),
      content,
      special: SPECIAL.includes(content),
      ...flags,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(pieces.map((piece, id) => [piece, id])), merges },
  };
}

export const TEMPLATE = String.raw`
{%- set seen = namespace(last_user=-1) %}
{%- for m in messages %}{%- if m.role == 'user' %}{%- set seen.last_user = loop.index0 %}{%- endif %}{%- endfor %}
{%- if tools %}{{ '<|im_start|>system\nTools:' }}{%- for t in tools %}{{ '\n' }}{{ t | tojson }}{%- endfor %}{{ '<|im_end|>\n' }}{%- endif %}
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {%- if loop.first or messages[loop.index0 - 1].role != 'tool' %}{{ '<|im_start|>user' }}{%- endif %}
    {{- '\n<result>' + m.content + '</result>' }}
    {%- if loop.last or messages[loop.index0 + 1].role != 'tool' %}{{ '<|im_end|>\n' }}{%- endif %}
  {%- else %}
    {%- if m.content == 'unrenderable' %}{{ raise_exception('that message is not allowed') }}{%- endif %}
    {{- '<|im_start|>' + m.role + '\n' }}
    {%- if m.reasoning_content and loop.index0 > seen.last_user %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{%- endif %}
    {{- m.content }}
    {%- for c in m.tool_calls or [] %}
      {%- if m.content or not loop.first %}{{ '\n' }}{%- endif %}
      {{- '<tool_call>\n{"name": "' + c.function.name + '", "arguments": ' }}{{ c.function.arguments | tojson }}{{ '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{%- if open_reasoning %}{{ '<think>\n' }}{%- endif %}{%- endif %}`;

export const TEMPLATE_WITHOUT_TOOLS = String.raw`{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{%- endfor %}{{ '<|im_start|>assistant\n' }}`;

export function writeModel({ template = TEMPLATE, tokenizer = tokenizerJson(), files = {} } = {}) {
  return scratch({
    "tokenizer.json": JSON.stringify(tokenizer),
    "tokenizer_config.json": JSON.stringify({ eos_token: "<|im_end|>", chat_template: template }),
    "generation_config.json": JSON.stringify({ eos_token_id: [END, idOf("<|endoftext|>")] }),
    ...files,
  });
}

const reference = Tokenizer.fromString(JSON.stringify(tokenizerJson()));

/** The ids that the unmodified tokenizer gives. */
export const canonical = async (text) => (await reference.encode(text)).getIds();

/** What an ordinary server would make of a whole conversation. */
export function fullRender(messages, tools) {
  const parsed = messages.map((message) => ({
    ...message,
    content: message.content ?? "",
    tool_calls: message.tool_calls?.map((call) => ({
      function: { ...call.function, arguments: JSON.parse(call.function.arguments) },
    })),
  }));
  return canonical(new Template(TEMPLATE).render({ messages: parsed, tools, add_generation_prompt: true }));
}

/** One id for each byte, so not even a marker is its own token. */
export const spelled = (text) => [...Buffer.from(text)];

/** Markers are tokens, and no merge is applied. Encoding the same text again would give other ids. */
export const unmerged = (text) =>
  text.split(/(<\/?(?:think|tool_call)>)/).flatMap((part) => (ADDED.includes(part) ? [idOf(part)] : spelled(part)));

export const textOf = (ids) =>
  Buffer.concat([...ids].map((id) => pieceBytes[id] ?? Buffer.from(ADDED[id - pieces.length]))).toString();

export const bash = (command) => toolCall("bash", { command });
