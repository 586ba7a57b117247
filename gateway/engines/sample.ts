import type { Version } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { imagesDigest, promptDigest, sampleDigest } from "../turn/digests.js";
import { type ExpertShape, joinRoutes, positionsOf, type Routes, sliceRoutes } from "../turn/routes.js";
import type { SampledTokens, TokenArrays, TokenBatch } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import {
  type EngineRequest,
  type EngineRoutes,
  type EngineVersion,
  NoEngineFault,
  type ResumableSink,
} from "./engine.js";
import { checkedRoutes } from "./routes.js";
import { VersionLog } from "./version-log.js";

export interface SampleResult {
  readonly sampled: SampledTokens;
  readonly finishReason: FinishReason;
  readonly promptDigest: string;
  readonly sampleDigest: string;
  /** From the request's `routesFrom` to the pass for its last id. */
  readonly routes?: Routes | undefined;
  readonly imagesDigest?: string | undefined;
  /** Tokens that arrived after we had ended the reply, or without their routes. */
  readonly overrun: number;
}

/** vLLM writes this in place of minus infinity. */
const LOGPROB_FLOOR = -9999;
/** A certain token's logprob can round to just above 0. */
const LOGPROB_CEILING = 1e-4;

const isId = (value: unknown): boolean => typeof value === "number" && value >>> 0 === value;
export const isLogprob = (value: unknown): boolean =>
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
  protected readonly versions = new VersionLog();
  private readonly routes: Routes[] = [];
  private replica: string | undefined;
  private promptDigest = "";
  private overrun = 0;

  constructor(
    readonly request: EngineRequest,
    private readonly experts: ExpertShape | null = null,
  ) {}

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
    return { ...request, promptIds: Uint32Array.from(this.context()), sampling, routesFrom: this.routedTo() };
  }

  noteReplica(name: string): void {
    this.replica = name;
  }

  /** The turn keeps the first prompt's digest, so the audit never sees a later one, and it is checked here. */
  notePrompt(digest: string): void {
    this.versions.beginRequest();
    if (this.length === 0) this.promptDigest = digest;
    else if (digest !== promptDigest(JSON.stringify(this.context())))
      throw new Error("the reply was continued from another prompt than its own");
  }

  noteExpandedPrompt(ids: readonly number[]): void {
    const context = this.context();
    const at =
      ids.length < context.length
        ? context.findIndex((id, at) => id !== ids[at])
        : ids.findIndex((id, at) => id !== context[at]);
    if (at >= 0)
      throw new Error(
        `the prompt that it used differs from ours at position ${at}: it tokenized it anew, or expanded an image otherwise than before`,
      );
    this.notePrompt(promptDigest(JSON.stringify(ids)));
  }

  push(batch: TokenBatch<unknown>): void {
    this.check(batch);
    this.keep(batch, batch.ids.length);
  }

  /** For one request's tokens, while they wait for their routes. It says whether the reply would end among them. */
  lookAhead(): (ids: readonly unknown[]) => boolean {
    return () => false;
  }

  /** Before the `tokens` that they are for. With none, nobody asked for them. */
  noteRoutes(routes: EngineRoutes, tokens = 0): void {
    const from = this.routedTo();
    if (from === undefined || tokens === 0) return;
    const to = this.request.promptIds.length + this.length + tokens - 1;
    this.routes.push(checkedRoutes(routes, this.experts, from, to));
  }

  noteDropped(tokens: number): void {
    this.overrun += tokens;
  }

  noteVersions(versions: readonly EngineVersion[]): void {
    this.versions.label(versions);
  }

  /** After each request to the engine: which weights sampled its tokens, unless the engine has said. */
  noteWeights(assumed: Version | null, resumes: number): void {
    this.versions.settle(assumed, resumes);
  }

  /** Waits for the generation that fills it. */
  async resultOf(generation: Promise<FinishReason>, signal: AbortSignal): Promise<SampleResult> {
    const { kept, request } = this;
    try {
      const ending = await generation.catch((error: unknown) => {
        if (error instanceof CutShort) return error;
        throw error;
      });
      if (this.length === 0 && !(ending instanceof CutShort)) throw new Error("it sent no token ids");
      const finishReason = ending instanceof CutShort ? ending.reason : ending;
      checkLengths(kept);
      const sampled = {
        versions: this.versions.runs,
        ...kept,
        ids: Uint32Array.from(kept.ids),
        logprobs: Float64Array.from(kept.logprobs),
      };
      const { promptDigest, overrun } = this;
      const result = { sampled, finishReason, promptDigest, sampleDigest: sampleDigest(kept), overrun };
      const routes = joinRoutes(this.routes);
      const spans = request.images?.spans.map(({ image: { digest }, start, end }) => ({ digest, start, end }));
      if (routes) Object.assign(result, { routes: this.routesUpTo(routes, this.length) });
      return spans ? { imagesDigest: imagesDigest(spans), ...result } : result;
    } catch (error) {
      signal.throwIfAborted();
      throw error instanceof ApiError ? error : new ApiError("engine_failed", `the engine failed: ${messageOf(error)}`);
    }
  }

  /** Before its first request: it goes on from the first `count` tokens of another reply to the same prompt. */
  protected startWith({ sampled, promptDigest, routes }: Omit<SampleResult, "finishReason">, count: number): void {
    const { versions, ...arrays } = sampled;
    for (const [name, values] of Object.entries(arrays)) this.kept[name] = Array.from(values.slice(0, count));
    this.versions.startWith(versions, count);
    if (routes && count > 0) this.routes.push(this.routesUpTo(routes, count));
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
    this.versions.add(count, batch.version, batch.replica ?? this.replica);
  }

  /** Ends the reply, and the generation, after the batch's first `count` tokens. */
  protected cut(batch: TokenBatch, count: number, reason: FinishReason): never {
    this.keep(batch, count);
    this.overrun += batch.ids.length - count;
    throw new CutShort(reason);
  }

  protected get ids(): readonly number[] {
    return this.kept.ids;
  }

  /** The first position whose routes are not held, if routes are asked for. */
  private routedTo(): number | undefined {
    const { routesFrom } = this.request;
    return routesFrom === undefined ? undefined : this.routes.reduce((to, part) => to + positionsOf(part), routesFrom);
  }

  /** Those that the prompt and its first `count` tokens took. */
  private routesUpTo(routes: Routes, count: number): Routes {
    const { promptIds, routesFrom = 0 } = this.request;
    return sliceRoutes(routes, 0, promptIds.length + count - 1 - routesFrom);
  }

  private context(): number[] {
    return [...this.request.promptIds, ...this.kept.ids];
  }
}
