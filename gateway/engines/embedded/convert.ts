// Repacks a Hugging Face checkpoint for llama.cpp. Nothing is quantised, so the weights stay the trainer's own.
import { existsSync } from "node:fs";
import { mkdir, readdir, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { digestOf } from "../../../common/digest.js";
import { InputError } from "../../../common/errors.js";
import { cacheFolder } from "../../../common/files.js";
import { readModelJson, WEIGHT_FILES } from "../../model/files.js";
import { type Progress, writeWhole } from "../../model/hub.js";
import { tokenizerJsonSchema } from "../../model/tokenizer-file.js";
import { encodeGguf, type GgufValue } from "./gguf.js";
import { asFloat32, listTensors, type Tensor } from "./safetensors.js";

/** Raise this when the output changes, so that cached files are made again. */
const CONVERTER_VERSION = 1;
const UNSUPPORTED = "the embedded engine cannot run this; serve the model with --engine";

const ARCHITECTURES = ["llama", "qwen2", "qwen3", "granite", "granitemoe"] as const;

const configSchema = z.object({
  model_type: z.enum(ARCHITECTURES, `only ${ARCHITECTURES.join(", ")} are known: ${UNSUPPORTED}`),
  hidden_act: z.literal("silu", UNSUPPORTED).optional(),
  use_sliding_window: z.literal(false, UNSUPPORTED).optional(),
  rope_scaling: z.null(UNSUPPORTED).optional(),
  rope_parameters: z.object({ rope_type: z.literal("default", UNSUPPORTED), rope_theta: z.number() }).nullish(),
  rope_theta: z.number().default(10_000),
  rms_norm_eps: z.number(),
  vocab_size: z.int().positive(),
  hidden_size: z.int().positive(),
  intermediate_size: z.int().positive(),
  num_hidden_layers: z.int().positive(),
  num_attention_heads: z.int().positive(),
  num_key_value_heads: z.int().positive().nullish(),
  head_dim: z.int().positive().nullish(),
  max_position_embeddings: z.int().positive(),
  num_local_experts: z.int().positive().optional(),
  num_experts_per_tok: z.int().positive().optional(),
  attention_multiplier: z.number().optional(),
  embedding_multiplier: z.number().optional(),
  residual_multiplier: z.number().optional(),
  logits_scaling: z.number().optional(),
});
type Config = z.output<typeof configSchema>;

const bpeSchema = tokenizerJsonSchema.extend({
  model: z.object({
    vocab: z.record(z.string(), z.int(), UNSUPPORTED),
    merges: z.array(z.union([z.string(), z.tuple([z.string(), z.string()]).transform((pair) => pair.join(" "))])),
  }),
});

const TENSOR_NAMES: Readonly<Record<string, string>> = {
  embed_tokens: "token_embd",
  norm: "output_norm",
  lm_head: "output",
  input_layernorm: "attn_norm",
  post_attention_layernorm: "ffn_norm",
  "self_attn.q_proj": "attn_q",
  "self_attn.k_proj": "attn_k",
  "self_attn.v_proj": "attn_v",
  "self_attn.o_proj": "attn_output",
  "self_attn.q_norm": "attn_q_norm",
  "self_attn.k_norm": "attn_k_norm",
  "mlp.gate_proj": "ffn_gate",
  "mlp.up_proj": "ffn_up",
  "mlp.down_proj": "ffn_down",
  "block_sparse_moe.router.layer": "ffn_gate_inp",
  "block_sparse_moe.input_linear": "ffn_gate_up_exps",
  "block_sparse_moe.output_linear": "ffn_down_exps",
};

const headSize = (config: Config): number => config.head_dim ?? config.hidden_size / config.num_attention_heads;

/** For Llama and Granite, llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves. */
function interleaveHalves(tensor: Tensor, size: number): Tensor {
  const read = async (): Promise<Buffer> => {
    const source = await tensor.read();
    const target = Buffer.alloc(source.length);
    const rows = tensor.shape[0] ?? 0;
    const rowBytes = source.length / rows;
    for (let row = 0; row < rows; row++) {
      const inHead = row % size;
      const from = row - inHead + (inHead >> 1) + (inHead % 2) * (size / 2);
      source.copy(target, row * rowBytes, from * rowBytes, (from + 1) * rowBytes);
    }
    return target;
  };
  return { ...tensor, read };
}

/** Each expert's rows are its gate's and then its up projection's, which llama.cpp keeps apart. */
function halfOfEachExpert(tensor: Tensor, half: 0 | 1): Tensor {
  const [experts = 0, rows = 0, columns = 0] = tensor.shape;
  const bytes = tensor.byteLength / experts / 2;
  const read = async (): Promise<Buffer> => {
    const source = await tensor.read();
    const starts = Array.from({ length: experts }, (_, expert) => (2 * expert + half) * bytes);
    return Buffer.concat(starts.map((start) => source.subarray(start, start + bytes)));
  };
  return { ...tensor, shape: [experts, rows / 2, columns], byteLength: tensor.byteLength / 2, read };
}

function convertTensor(source: Tensor, config: Config): Tensor[] {
  const [, layer, part = "", kind] = source.name.match(/^(?:model\.)?(?:layers\.(\d+)\.)?(.+)\.(weight|bias)$/) ?? [];
  const name = TENSOR_NAMES[part];
  if (!name) throw new InputError(`--model: it has the tensor ${source.name}: ${UNSUPPORTED}`);
  const named = (tensor: Tensor, as: string): Tensor => ({
    ...tensor,
    name: `${layer ? `blk.${layer}.` : ""}${as}.${kind}`,
  });
  if (name === "ffn_gate_up_exps")
    return [named(halfOfEachExpert(source, 0), "ffn_gate_exps"), named(halfOfEachExpert(source, 1), "ffn_up_exps")];
  const rotated = !config.model_type.startsWith("qwen") && (name === "attn_q" || name === "attn_k");
  const tensor = rotated ? interleaveHalves(source, headSize(config)) : source;
  // llama.cpp wants norms, biases and routers in float32.
  return [named(tensor.shape.length === 1 || name === "ffn_gate_inp" ? asFloat32(tensor) : tensor, name)];
}

function describeModel(config: Config): Record<string, GgufValue> {
  const values: Record<string, GgufValue> = {
    context_length: { uint32: config.max_position_embeddings },
    embedding_length: { uint32: config.hidden_size },
    feed_forward_length: { uint32: config.intermediate_size },
    block_count: { uint32: config.num_hidden_layers },
    "attention.head_count": { uint32: config.num_attention_heads },
    "attention.head_count_kv": { uint32: config.num_key_value_heads ?? config.num_attention_heads },
    "attention.key_length": { uint32: headSize(config) },
    "attention.value_length": { uint32: headSize(config) },
    "attention.layer_norm_rms_epsilon": { float32: config.rms_norm_eps },
    "rope.dimension_count": { uint32: headSize(config) },
    "rope.freq_base": { float32: config.rope_parameters?.rope_theta ?? config.rope_theta },
    ...(config.model_type.startsWith("granite") && {
      "attention.scale": { float32: config.attention_multiplier ?? 1 },
      embedding_scale: { float32: config.embedding_multiplier ?? 1 },
      residual_scale: { float32: config.residual_multiplier ?? 1 },
      logit_scale: { float32: config.logits_scaling ?? 1 },
    }),
    ...(config.model_type === "granitemoe" && {
      expert_count: { uint32: config.num_local_experts ?? 8 },
      expert_used_count: { uint32: config.num_experts_per_tok ?? 2 },
    }),
  };
  const prefixed = Object.entries(values).map(([key, value]) => [`${config.model_type}.${key}`, value]);
  return { "general.architecture": config.model_type, ...Object.fromEntries(prefixed) };
}

/** The runtime insists on a vocabulary, though it only ever gets ids from us. */
async function describeVocabulary(folder: string, size: number): Promise<Record<string, GgufValue>> {
  const NORMAL = 1;
  const CONTROL = 3;
  const { model, added_tokens: added } = await readModelJson(folder, "tokenizer.json", bpeSchema);
  const tokens = Array.from({ length: size }, (_, id) => `[unused ${id}]`);
  const types = tokens.map(() => NORMAL);
  for (const [piece, id] of Object.entries(model.vocab)) tokens[id] = piece;
  for (const { id, content } of added) {
    tokens[id] = content;
    types[id] = CONTROL;
  }
  return {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "default",
    "tokenizer.ggml.tokens": { strings: tokens },
    "tokenizer.ggml.token_type": { int32s: types },
    "tokenizer.ggml.merges": { strings: model.merges },
  };
}

/** Refuses a model that cannot be converted, before its weights are downloaded. */
export function readConvertibleConfig(folder: string): Promise<Config> {
  return readModelJson(folder, "config.json", configSchema);
}

/** Gives the cached GGUF file for a model folder, and makes it when the weights are new or have changed. */
export async function convertToGguf(folder: string, progress: Progress, signal: AbortSignal): Promise<string> {
  const config = await readConvertibleConfig(folder);
  const files = (await readdir(folder))
    .filter((name) => WEIGHT_FILES.pattern.test(name))
    .sort()
    .map((name) => join(folder, name));
  if (files.length === 0)
    throw new InputError(`--model: ${folder} has no model.safetensors; add the weights, or give --engine`);

  const stamps = (await Promise.all(files.map((file) => stat(file)))).map(({ size, mtimeMs }) => [size, mtimeMs]);
  const target = join(
    cacheFolder(),
    "gguf",
    `${basename(folder)}-${digestOf([CONVERTER_VERSION, config, files, stamps])}.gguf`,
  );
  if (existsSync(target)) return target;

  const tensors = (await Promise.all(files.map(listTensors))).flat().flatMap((tensor) => convertTensor(tensor, config));
  const metadata = { ...describeModel(config), ...(await describeVocabulary(folder, config.vocab_size)) };
  await mkdir(dirname(target), { recursive: true });
  await writeWhole(
    target,
    encodeGguf(metadata, tensors, (done, total) => {
      signal.throwIfAborted();
      progress("Converting the weights", done, total);
    }),
  );
  return target;
}
