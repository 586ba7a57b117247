import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { sampleDigest } from "../turn/digests.js";
import type { FinishReason } from "../turn/types.js";
import { type Engine, type EngineRequest, type EngineSink, NoEngineFault } from "./engine.js";

export interface SampleHooks {
  /** Whether the budget has room for one more token. */
  take(): boolean;
  /** Gives false when the reply ends with this token. */
  onId(id: number): boolean;
}

export interface Sample {
  readonly finishReason: FinishReason;
  readonly promptDigest: string;
  readonly ids: readonly number[];
  readonly logprobs: readonly number[];
  readonly sampleDigest: string;
  /** Tokens that arrived after we had ended the reply. */
  readonly overrun: number;
}

/** vLLM writes this in place of minus infinity. */
const LOGPROB_FLOOR = -9999;
/** A certain token's logprob can round to just above 0. */
const LOGPROB_CEILING = 1e-4;

const isId = (value: unknown): value is number => typeof value === "number" && value >>> 0 === value;
const isLogprob = (value: unknown): value is number =>
  typeof value === "number" && value > LOGPROB_FLOOR && value <= LOGPROB_CEILING;

class CutShort extends NoEngineFault {
  constructor(readonly reason: FinishReason) {
    super();
  }
}

/** Runs one generation. Output that cannot be recorded exactly fails it: a gap is never filled in. */
export async function sample(
  engine: Pick<Engine, "generate">,
  request: EngineRequest,
  hooks: SampleHooks,
  signal: AbortSignal,
): Promise<Sample> {
  const ids: number[] = [];
  const logprobs: number[] = [];
  let promptDigest = "";
  let received = 0;
  const sink: EngineSink = {
    onPrompt(digest) {
      promptDigest = digest;
    },
    onTokens(newIds, newLogprobs) {
      if (newIds.length !== newLogprobs.length)
        throw new Error(`it sent ${newIds.length} ids with ${newLogprobs.length} logprobs`);
      if (!newIds.every(isId)) throw new Error(`it sent invalid ids: ${JSON.stringify(newIds).slice(0, 200)}`);
      if (!newLogprobs.every(isLogprob))
        throw new Error(`it sent invalid logprobs: ${JSON.stringify(newLogprobs).slice(0, 200)}`);
      if (ids.length + newIds.length > request.sampling.max_tokens)
        throw new Error("it sent more tokens than max_tokens allows");
      received += newIds.length;
      for (const [at, id] of newIds.entries()) {
        if (!hooks.take()) throw new CutShort("length");
        ids.push(id);
        logprobs.push(newLogprobs[at] as number);
        if (!hooks.onId(id)) throw new CutShort("stop");
      }
    },
  };

  const finishReason = await engine.generate(request, sink, signal).catch((error: unknown): FinishReason => {
    if (error instanceof CutShort) return error.reason;
    signal.throwIfAborted();
    throw error instanceof ApiError ? error : new ApiError("engine_failed", `the engine failed: ${messageOf(error)}`);
  });
  if (ids.length === 0) throw new ApiError("engine_failed", "the engine failed: it sent no token ids");
  const overrun = received - ids.length;
  return { finishReason, promptDigest, ids, logprobs, sampleDigest: sampleDigest(ids, logprobs), overrun };
}
