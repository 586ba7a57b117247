import type { Sampling } from "../../src/shared/api.js";
import type { FinishReason } from "../types.js";

/** Raw logprobs are taken before temperature and truncation, and processed ones after. */
export type LogprobsMode = "raw_logprobs" | "processed_logprobs" | "unknown";

export interface EngineRequest {
  readonly promptIds: Uint32Array;
  readonly sampling: Sampling & { readonly max_tokens: number };
  readonly stopIds: readonly number[];
}

/** Unchecked: `sample` validates the values for every engine. */
export type TokenSink = (ids: readonly unknown[], logprobs: readonly unknown[]) => void;

export interface EngineEnd {
  readonly finishReason: FinishReason;
  /** Taken from what the engine was really given, as late as the client can see it. */
  readonly promptDigest: string;
}

/** Ids in; ids and logprobs out. */
export interface Engine {
  /** The name that the engine serves the model under. */
  readonly modelName: string;
  readonly contextLength: number | null;
  logprobsMode(sampling: Sampling): LogprobsMode;
  /** Rejects on any failure, on abort, and when `onTokens` throws. The engine stops working in each case. */
  generate(request: EngineRequest, onTokens: TokenSink, signal: AbortSignal): Promise<EngineEnd>;
  close(): Promise<void>;
}
