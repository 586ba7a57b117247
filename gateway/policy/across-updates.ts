// Carries one reply across pauses, aborts and full queues, and notes which weights sampled each token.
import { setTimeout as sleep } from "node:timers/promises";
import { backoffMs } from "../../common/retry.js";
import { type Engine, EngineAborted, EngineBusy, EngineUnavailable } from "../engines/engine.js";
import { generateWithRoutes } from "../engines/routed-sink.js";
import type { Sample } from "../engines/sample.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { WeightsState } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import type { Weights } from "./weights.js";

export interface UpdateRules {
  readonly weights: Weights;
  /** After an abort that no pause of ours explains, the engine has this long to give another token. */
  readonly abortPatienceMs: number;
}

interface Generation extends UpdateRules {
  readonly engine: Engine;
  readonly sample: Sample;
  readonly stream: ReplyStream;
  /** False where each update empties the engine's cache. */
  readonly isSalted: boolean;
  /** For a sample that cannot be continued: once there have been this many resumes, a pause waits for its end. */
  readonly waitedForFrom?: number | undefined;
}

/** Since the last token or pause: how often the engine has been asked again, and when it first gave each answer. */
interface Retries {
  count: number;
  abortedAt?: number;
  busyAt?: number;
}

const FIRST_RETRY_MS = 20;
const LONGEST_RETRY_MS = 2000;

export async function generateAcrossUpdates(generation: Generation): Promise<FinishReason> {
  const { weights, sample, stream } = generation;
  let retries: Retries | null = null;
  for (;;) {
    const lengthBefore = sample.length;
    try {
      const reason = await weights.runUnpaused(stream.signal, (state, pause) => callEngine(generation, state, pause));
      stream.signal.throwIfAborted();
      if (reason) return reason;
      retries = null;
    } catch (error) {
      // An engine that has aborted or paused can be out of reach while it loads its weights.
      if (!(error instanceof (retries ? EngineUnavailable : EngineAborted))) throw error;
      if (sample.finishReason) return sample.finishReason;
      if (!retries || sample.length > lengthBefore) retries = { count: 0 };
      if (!hasPatience(generation, retries, error)) throw error;
      if (error instanceof EngineBusy) stream.isEngineBusy = true;
      // Uneven, so that the calls which a full queue refused together do not come back together.
      const restMs = backoffMs(retries.count++, FIRST_RETRY_MS, LONGEST_RETRY_MS) * (1 - Math.random() / 2);
      const pausedBeforeMs = weights.pausedMs;
      await sleep(restMs, null, { signal: stream.signal });
      if (weights.status.paused || weights.pausedMs > pausedBeforeMs) retries = null;
    }
  }
}

/** Asks for the rest of the reply. Gives null when it was interrupted with more to come. */
async function callEngine(
  { engine, weights, sample, stream, isSalted, waitedForFrom = Infinity }: Generation,
  began: WeightsState,
  pause: AbortSignal,
): Promise<FinishReason | null> {
  const interrupt = began.resumes < waitedForFrom ? pause : stream.signal;
  const request = sample.remainderOf({ cacheSalt: isSalted ? began.salt : null, interrupt, ...sample.request });
  try {
    if (request.routesFrom !== undefined)
      return await generateWithRoutes(engine, { ...request, interrupt }, sample, stream.signal);
    return await engine.generate(request, sample, engine.repliesWhole ? stream.signal : interrupt);
  } catch (error) {
    if (interrupt.aborted && error instanceof EngineUnavailable) return sample.finishReason;
    throw error;
  } finally {
    // If a resume came meanwhile, nobody knows where the weights changed.
    sample.noteWeights(weights.status.resumes === began.resumes ? began.version : null, began.resumes);
  }
}

function hasPatience({ engine, abortPatienceMs }: Generation, retries: Retries, error: unknown): boolean {
  const now = performance.now();
  if (error instanceof EngineBusy) {
    retries.busyAt ??= now;
    return now - retries.busyAt < (engine.timeoutMs ?? 0);
  }
  retries.abortedAt ??= now;
  return now - retries.abortedAt < abortPatienceMs;
}
