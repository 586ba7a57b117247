// One further try at a draft's answer. Under a grammar it has no logprobs, and is never continued.
import { type EngineRequest, NoEngineFault } from "../../engines/engine.js";
import { CutShort } from "../../engines/sample.js";
import type { TokenBatch } from "../../turn/tokens.js";
import type { FinishReason } from "../../turn/types.js";
import { type ReplyJob, ReplySample, type SampledReply } from "../reply-sampler.js";

/** Most grammars allow any amount of whitespace, and a model that wants to say something else can fill it for ever. */
const MAX_BLANK_TOKENS = 32;

export interface AnswerPlace {
  readonly draft: SampledReply;
  /** How many of the draft's tokens come before its answer. */
  readonly kept: number;
  /** Once there have been this many resumes, a pause waits for an answer that is under a grammar. */
  readonly waitedForFrom: number;
}

export class AnswerSample extends ReplySample {
  /** Why it was given up, if it was. */
  givenUp: "interrupted" | "padded" | "refused" | null = null;
  private blanksInARow = 0;

  constructor(
    job: ReplyJob,
    private readonly place: AnswerPlace,
    schema: EngineRequest["schema"],
  ) {
    // With no tools, nothing in the answer is read as a call.
    super(job, [], () => undefined, schema);
    for (const id of place.draft.sampled.ids.subarray(0, place.kept)) this.reader.push(id);
    this.startWith(place.draft, place.kept);
  }

  /** The tokens after those of the draft. */
  get added(): number {
    return this.length - this.place.kept;
  }

  /** A grammar starts afresh with each request, and would open a second answer inside the first. */
  override remainderOf(request: EngineRequest): EngineRequest {
    if (request.schema && this.added > 0) this.giveUp("interrupted");
    return super.remainderOf(request);
  }

  override push(batch: TokenBatch<unknown>): void {
    // Engines differ in whether they take a logprob before the mask or after it, so none is kept.
    super.push(this.request.schema ? { ...batch, logprobs: batch.ids.map(() => 0) } : batch);
    for (const id of batch.ids as number[]) {
      const isBlank = /^\s+$/.test(this.job.model.tokenizer.textOf(id));
      this.blanksInARow = isBlank ? this.blanksInARow + 1 : 0;
    }
    if (this.blanksInARow > MAX_BLANK_TOKENS) this.giveUp("padded");
  }

  protected override generate(): Promise<FinishReason> {
    if (!this.request.schema) return super.generate();
    return super.generate(this.place.waitedForFrom).catch((error: unknown) => {
      // It has just taken the same prompt with no schema.
      if (error instanceof NoEngineFault && !(error instanceof CutShort)) this.giveUp("refused");
      throw error;
    });
  }

  private giveUp(why: typeof this.givenUp): never {
    this.givenUp = why;
    throw new CutShort("length");
  }
}
