import type { ServerEngine } from "./engine.js";
import type { ServerOptions } from "./server.js";

/** The servers' APIs that take ids, and give ids and logprobs. Each file exports its `format`, and is loaded on use. */
const KINDS = {
  vllm: () => import("./vllm.js"),
  "vllm-generate": () => import("./vllm-generate.js"),
  sglang: () => import("./sglang.js"),
  llamacpp: () => import("./llamacpp.js"),
  shim: () => import("./shim.js"),
};

export type EngineKind = keyof typeof KINDS;
export const ENGINE_KINDS = Object.keys(KINDS) as EngineKind[];

export async function connectEngine(
  kind: EngineKind,
  options: ServerOptions,
  cancel?: AbortSignal,
): Promise<ServerEngine> {
  const [{ connectWith }, { format }] = await Promise.all([import("./server.js"), KINDS[kind]()]);
  return connectWith(format(options), options, cancel);
}
