/** The servers' APIs that take ids, and give ids and logprobs. */
export const ENGINE_KINDS = ["vllm", "vllm-generate", "sglang", "llamacpp", "shim"] as const;
export type EngineKind = (typeof ENGINE_KINDS)[number];
