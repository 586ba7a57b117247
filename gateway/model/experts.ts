import { z } from "zod";
import type { ExpertShape } from "../turn/routes.js";

const size = z.int().positive().optional().catch(undefined);

/** Each architecture has its own names. A dense model gives null. */
export const expertShapeSchema = z
  .object({
    num_hidden_layers: size,
    num_layers: size,
    num_experts_per_tok: size,
    experts_per_token: size,
    top_k_experts: size,
    moe_topk: size,
    moe_top_k: size,
    moe_k: size,
    num_experts: size,
    num_local_experts: size,
    n_routed_experts: size,
    moe_num_experts: size,
    zero_expert_num: size,
  })
  .transform((config): ExpertShape | null => {
    const { num_experts_per_tok, experts_per_token, top_k_experts, moe_topk, moe_top_k, moe_k } = config;
    const layers = config.num_hidden_layers ?? config.num_layers;
    const topK = num_experts_per_tok ?? experts_per_token ?? top_k_experts ?? moe_topk ?? moe_top_k ?? moe_k;
    const count = config.num_experts ?? config.num_local_experts ?? config.n_routed_experts ?? config.moe_num_experts;
    return layers && topK && count ? { layers, topK, count: count + (config.zero_expert_num ?? 0) } : null;
  });
