import type { ServerEngine } from "./engine.js";
import type { EngineKind } from "./kinds.js";
import { connectLlamacpp } from "./llamacpp.js";
import type { ServerOptions } from "./server.js";
import { connectSglang } from "./sglang.js";
import { connectShim } from "./shim.js";
import { connectVllm } from "./vllm.js";
import { connectVllmGenerate } from "./vllm-generate.js";

export const CONNECT: Record<EngineKind, (options: ServerOptions, cancel?: AbortSignal) => Promise<ServerEngine>> = {
  vllm: connectVllm,
  "vllm-generate": connectVllmGenerate,
  sglang: connectSglang,
  llamacpp: connectLlamacpp,
  shim: connectShim,
};
