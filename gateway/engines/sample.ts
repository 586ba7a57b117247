import { messageOf } from "../../src/shared/errors.js";
import { GatewayError } from "../errors.js";
import { sampleDigest } from "./digests.js";
import type { Engine, EngineEnd, EngineRequest, TokenSink } from "./engine.js";

export interface Sample extends EngineEnd {
  readonly ids: readonly number[];
  readonly logprobs: readonly number[];
  readonly sampleDigest: string;
}

/** vLLM writes this in place of minus infinity. */
const LOGPROB_FLOOR = -9999;
/** A certain token's logprob can round to just above 0. */
const LOGPROB_CEILING = 1e-4;

const isId = (value: unknown): value is number => typeof value === "number" && value >>> 0 === value;
const isLogprob = (value: unknown): value is number =>
  typeof value === "number" && value > LOGPROB_FLOOR && value <= LOGPROB_CEILING;

/** Runs one generation. Output that cannot be recorded exactly fails it: a gap is never filled in. */
export async function sample(
  engine: Engine,
  request: EngineRequest,
  onIds: (ids: readonly number[]) => void,
  signal: AbortSignal,
): Promise<Sample> {
  const ids: number[] = [];
  const logprobs: number[] = [];
  const accept: TokenSink = (newIds, newLogprobs) => {
    if (newIds.length !== newLogprobs.length)
      throw new Error(`it sent ${newIds.length} ids with ${newLogprobs.length} logprobs`);
    const from = ids.length;
    newIds.forEach((id, at) => {
      const logprob = newLogprobs[at];
      if (!isId(id)) throw new Error(`token ${ids.length} has the invalid id ${id}`);
      if (!isLogprob(logprob)) throw new Error(`token ${ids.length} has the invalid logprob ${logprob}`);
      ids.push(id);
      logprobs.push(logprob);
    });
    if (ids.length > request.sampling.max_tokens) throw new Error("it sent more tokens than max_tokens allows");
    onIds(ids.slice(from));
  };

  try {
    const end = await engine.generate(request, accept, signal);
    if (ids.length === 0) throw new Error("it sent no token ids");
    return { ...end, ids, logprobs, sampleDigest: sampleDigest(ids, logprobs) };
  } catch (error) {
    signal.throwIfAborted();
    throw new GatewayError("engine_failed", `the engine failed: ${messageOf(error)}`);
  }
}
