// The shape of a model's routed experts, from a `config.json` in which each architecture has its own names.
import { z } from "zod";
import { isRecord } from "../../common/json.js";
import type { ExpertShape } from "../turn/routes.js";

/** Where a model with several parts keeps its language model's settings. */
const PARTS = ["thinker_config", "text_config", "llm_config", "language_config"];
/** A model that runs some layers twice has routes for each visit. */
const LAYERS = ["num_layer_visits", "num_hidden_layers", "num_layers", "n_layers"];
const TOP_K = [
  "num_experts_per_tok",
  "num_experts_per_token",
  "experts_per_token",
  "top_k_experts",
  "moe_topk",
  "moe_top_k",
  "moe_k",
];
const COUNT = ["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"];

const positive = z.int().positive();
/** Some give one for each layer, or for each kind of input. */
const size = positive.or(
  z
    .array(positive)
    .nonempty()
    .transform((sizes) => Math.max(...sizes)),
);

function languagePart(config: Record<string, unknown>): Record<string, unknown> {
  const part = PARTS.map((name) => config[name]).find(isRecord);
  return part ? languagePart(part) : { ...config, ...(isRecord(config.ffn_config) && config.ffn_config) };
}

/** Null for a dense model. */
export function expertShapeOf(config: Record<string, unknown>): ExpertShape | null {
  const part = languagePart(config);
  const first = (...names: string[]): number | undefined =>
    names.map((name) => size.safeParse(part[name]).data).find(Boolean);
  const layers = first(...LAYERS) ?? z.array(z.string()).safeParse(part.layers_block_type).data?.length;
  const [topK, count] = [first(...TOP_K), first(...COUNT)];
  return layers && topK && count ? { layers, topK, count: count + (first("zero_expert_num") ?? 0) } : null;
}
