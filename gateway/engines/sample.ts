import type { Version } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { promptDigest, sampleDigest } from "../turn/digests.js";
import { firstRuns, type SampledTokens, type TokenArrays, type TokenBatch, type VersionRun } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import { type EngineRequest, NoEngineFault, type ResumableSink } from "./engine.js";

export interface SampleResult {
  readonly sampled: SampledTokens;
  readonly finishReason: FinishReason;
  readonly promptDigest: string;
  readonly sampleDigest: string;
  /** Tokens that arrived after we had ended the reply. */
  readonly overrun: number;
}

/** vLLM writes this in place of minus infinity. */
const LOGPROB_FLOOR = -9999;
/** A certain token's logprob can round to just above 0. */
const LOGPROB_CEILING = 1e-4;

const isId = (value: unknown): boolean => typeof value === "number" && value >>> 0 === value;
const isLogprob = (value: unknown): boolean =>
  typeof value === "number" && value > LOGPROB_FLOOR && value <= LOGPROB_CEILING;

function checkLengths(tokens: TokenArrays<unknown>): void {
  for (const name in tokens) {
    const values = tokens[name as keyof TokenArrays];
    if (Array.isArray(values) && values.length !== tokens.ids.length)
      throw new Error(`it sent ${tokens.ids.length} ids with ${values.length} ${name}`);
  }
}

/** We ended the generation. */
export class CutShort extends NoEngineFault {
  constructor(readonly reason: FinishReason) {
    super();
  }
}

/**
 * The tokens of one reply, however many requests to an engine they take. Output that cannot be recorded exactly fails
 * it: a gap is never filled in.
 */
export class Sample implements ResumableSink {
  private readonly kept: TokenArrays & Record<string, unknown[]> = { ids: [], logprobs: [] };
  private readonly versions: VersionRun[] = [];
  /** The tokens since `noteWeights`, with the versions that their engine gave. */
  private readonly reported: { tokens: number; readonly version: TokenBatch["version"] }[] = [];
  private promptDigest = "";
  private overrun = 0;

  constructor(readonly request: EngineRequest) {}

  get length(): number {
    return this.kept.ids.length;
  }

  get finishReason(): FinishReason | null {
    if (this.request.stopIds.includes(this.kept.ids.at(-1) ?? -1)) return "stop";
    return this.length === this.request.sampling.max_tokens ? "length" : null;
  }

  remainderOf(request: EngineRequest): EngineRequest {
    if (this.length === 0) return request;
    const sampling = { ...request.sampling, max_tokens: this.request.sampling.max_tokens - this.length };
    return { ...request, promptIds: Uint32Array.from(this.context()), sampling };
  }

  /** The turn keeps the first prompt's digest, so the audit never sees a later one, and it is checked here. */
  notePrompt(digest: string): void {
    if (this.length === 0) this.promptDigest = digest;
    else if (digest !== promptDigest(JSON.stringify(this.context())))
      throw new Error("the reply was continued from another prompt than its own");
  }

  push(batch: TokenBatch<unknown>): void {
    this.check(batch);
    this.keep(batch, batch.ids.length);
  }

  /** After each request to the engine: which weights sampled its tokens, unless the engine has said. */
  noteWeights(assumed: Version | null, resumes: number): void {
    for (const { tokens, version = assumed } of this.reported.splice(0)) {
      const last = this.versions.at(-1);
      if (last?.version !== version || last.resumes !== resumes) this.versions.push({ tokens, version, resumes });
      else this.versions[this.versions.length - 1] = { ...last, tokens: last.tokens + tokens };
    }
  }

  /** Waits for the generation that fills it. */
  async resultOf(generation: Promise<FinishReason>, signal: AbortSignal): Promise<SampleResult> {
    const { kept, versions } = this;
    try {
      const ending = await generation.catch((error: unknown) => {
        if (error instanceof CutShort) return error;
        throw error;
      });
      if (this.length === 0 && !(ending instanceof CutShort)) throw new Error("it sent no token ids");
      const finishReason = ending instanceof CutShort ? ending.reason : ending;
      checkLengths(kept);
      const sampled = {
        versions,
        ...kept,
        ids: Uint32Array.from(kept.ids),
        logprobs: Float64Array.from(kept.logprobs),
      };
      const { promptDigest, overrun } = this;
      return { sampled, finishReason, promptDigest, sampleDigest: sampleDigest(kept), overrun };
    } catch (error) {
      signal.throwIfAborted();
      throw error instanceof ApiError ? error : new ApiError("engine_failed", `the engine failed: ${messageOf(error)}`);
    }
  }

  /** Before its first request: it goes on from the first `count` tokens of another reply to the same prompt. */
  protected startWith({ sampled, promptDigest }: Pick<SampleResult, "sampled" | "promptDigest">, count: number): void {
    const { versions, ...arrays } = sampled;
    for (const [name, values] of Object.entries(arrays)) this.kept[name] = Array.from(values.slice(0, count));
    this.versions.push(...firstRuns(versions, count));
    this.promptDigest = promptDigest;
  }

  protected check(batch: TokenBatch<unknown>): asserts batch is TokenBatch {
    const { ids, logprobs } = batch;
    checkLengths(batch);
    if (!ids.every(isId)) throw new Error(`it sent invalid ids: ${JSON.stringify(ids).slice(0, 200)}`);
    if (!logprobs.every(isLogprob))
      throw new Error(`it sent invalid logprobs: ${JSON.stringify(logprobs).slice(0, 200)}`);
    if (this.length + ids.length > this.request.sampling.max_tokens)
      throw new Error("it sent more tokens than max_tokens allows");
  }

  /** Keeps the batch's first `count` tokens. */
  protected keep(batch: TokenBatch, count: number): void {
    if (count === 0) return;
    for (const name in batch) {
      const values = batch[name as keyof TokenBatch];
      if (!Array.isArray(values)) continue;
      this.kept[name] ??= [];
      for (let at = 0; at < count; at++) this.kept[name].push(values[at]);
    }
    const last = this.reported.at(-1);
    if (last && last.version === batch.version) last.tokens += count;
    else this.reported.push({ tokens: count, version: batch.version });
  }

  /** Ends the reply, and the generation, after the batch's first `count` tokens. */
  protected cut(batch: TokenBatch, count: number, reason: FinishReason): never {
    this.keep(batch, count);
    this.overrun = batch.ids.length - count;
    throw new CutShort(reason);
  }

  private context(): number[] {
    return [...this.request.promptIds, ...this.kept.ids];
  }
}
