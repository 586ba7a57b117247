// Has the engine sample one call's tokens, and reads them as a reply.
import type { Engine, EngineRequest } from "../engines/engine.js";
import { Sample, type SampleResult } from "../engines/sample.js";
import type { VersionLog } from "../engines/version-log.js";
import { ReplyReader } from "../model/families/reply-reader.js";
import type { Model } from "../model/model.js";
import { openerOf } from "../model/prefill.js";
import type { Prompt } from "../tree/prompt.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { TokenBatch } from "../turn/tokens.js";
import type { FinishReason, Reply, TextDelta, Warning } from "../turn/types.js";
import { generateAcrossUpdates } from "./across-updates.js";
import { refuseIfTooManyImages } from "./image-limits.js";
import type { TokenReservation, TurnRequest } from "./policy.js";

/** A call that is ready to be sampled. */
export interface ReplyJob {
  readonly id: string;
  readonly model: Model;
  readonly engine: Engine;
  readonly turn: TurnRequest;
  readonly prompt: Prompt;
  /** Set to record routed experts: the first position that no earlier turn holds them for. */
  readonly routesFrom: number | undefined;
  readonly maxTokens: number;
  readonly reservation: TokenReservation;
  readonly stream: ReplyStream;
}

export interface SampledReply extends Omit<SampleResult, "finishReason"> {
  readonly reply: Reply;
  readonly warnings: readonly Warning[];
}

export function readerFor(
  { model, prompt, turn }: ReplyJob,
  tools: readonly unknown[],
  onDelta: (delta: TextDelta) => void,
): ReplyReader {
  const reading = { startsInReasoning: prompt.startsInReasoning, tools, stop: turn.call.stop };
  const reader = new ReplyReader(model, reading, onDelta);
  reader.force(prompt.forcedIds);
  return reader;
}

/** What a reply keeps of its call's prefill. */
export function prefillOf({ model, prompt, turn: { call } }: ReplyJob): Pick<Reply, "prefill" | "prefillAsRead"> {
  const { prefill, tools } = call;
  if (!prefill || !openerOf(model, prefill)) return { prefill };
  const reading = { startsInReasoning: prompt.startsInReasoning, tools, stop: [] };
  return { prefill, prefillAsRead: new ReplyReader(model, reading, () => undefined).force(prompt.forcedIds) };
}

/** An id that the model cannot have sampled shows that the engine holds another. */
function refuseIfImpossible({ tokenizer, vocabularySize }: Model, id: number): void {
  if (tokenizer.has(id) || id < (vocabularySize ?? 0)) return;
  const limit = vocabularySize ? `vocab_size is ${vocabularySize}` : "no config.json gives a vocab_size";
  throw new Error(`it sampled the id ${id}, which the tokenizer lacks, and ${limit}; does it serve that model?`);
}

function imagesOf({ model, prompt, turn }: ReplyJob): EngineRequest["images"] {
  const tokenId = model.imageToken;
  if (tokenId === null || prompt.images.length === 0) return undefined;
  return {
    tokenId,
    unpadded: model.unpadded,
    spans: prompt.images.map(({ digest, start, end }) => ({ image: turn.imageOf(digest), start, end })),
  };
}

const IMAGE_TOKEN_SAMPLED: Warning = {
  code: "image_token_sampled",
  detail: "the model sampled an id that stands for an image or a video, so its reply was ended before that",
};

const versionMismatch = ({ label, announced }: NonNullable<VersionLog["mismatch"]>): Warning => ({
  code: "version_mismatch",
  detail: `the engine says that its weights are ${JSON.stringify(label)}, and the trainer announced ${JSON.stringify(announced)}`,
});

/** The sink of a model call. Each token is checked, drawn from the budget, and read as text. */
export class ReplySample extends Sample {
  protected readonly reader: ReplyReader;
  private sampledImageToken = false;

  constructor(
    protected readonly job: ReplyJob,
    private readonly tools: readonly unknown[],
    onDelta: (delta: TextDelta) => void,
    schema?: EngineRequest["schema"],
  ) {
    const { turn, prompt, model, maxTokens, routesFrom } = job;
    const sampling = Object.assign({}, turn.sampling, { max_tokens: maxTokens });
    const { stopIds, experts } = model;
    super(
      {
        sessionId: turn.sessionId,
        promptIds: prompt.ids,
        sampling,
        stopIds,
        schema,
        routesFrom,
        images: imagesOf(job),
      },
      experts,
    );
    this.reader = readerFor(job, tools, onDelta);
  }

  override lookAhead(): (ids: readonly unknown[]) => boolean {
    const { turn, model, stream } = this.job;
    const reader = turn.call.stop.length > 0 ? readerFor(this.job, this.tools, () => undefined) : null;
    if (reader) for (const id of this.ids) reader.push(id);
    return (ids) => {
      if (ids.length > 0) stream.noteProgress(0);
      for (const id of ids)
        if (reader && !reader.stopped && model.tokenizer.has(id as number)) reader.push(id as number);
      return reader?.stopped ?? false;
    };
  }

  override push(batch: TokenBatch<unknown>): void {
    const { reservation, model, stream } = this.job;
    this.check(batch);
    const { ids } = batch;
    // Only a stop sequence can end the reply among its tokens, so without one they are read together.
    const isOneByOne = this.job.turn.call.stop.length > 0;
    let read = 0;
    try {
      while (read < ids.length) {
        const id = ids[read] as number;
        // An engine and a trainer would both take it for an image that is missing.
        this.sampledImageToken = model.mediaTokens?.has(id) ?? false;
        if (this.sampledImageToken || !reservation.take()) this.cut(batch, read, "length");
        refuseIfImpossible(model, id);
        read++;
        if (isOneByOne) this.reader.push(id);
        if (this.reader.stopped) this.cut(batch, read, "stop");
      }
    } finally {
      if (read > 0) stream.noteProgress(read);
      if (!isOneByOne) this.reader.pushAll(ids.slice(0, read));
    }
    this.keep(batch, batch.ids.length);
  }

  async run(): Promise<SampledReply> {
    const { finishReason, ...result } = await this.resultOf(this.generate(), this.job.stream.signal);
    const { reply, warnings } = this.reader.end(this.job.id, finishReason);
    const { mismatch } = this.versions;
    const own = [
      ...(this.sampledImageToken ? [IMAGE_TOKEN_SAMPLED] : []),
      ...(mismatch ? [versionMismatch(mismatch)] : []),
    ];
    return Object.assign(result, { reply, warnings: [...warnings, ...own] });
  }

  protected generate(waitedForFrom?: number): Promise<FinishReason> {
    const { engine, stream, turn } = this.job;
    const isSalted = turn.prefixCache !== "flushed";
    const generation = { engine, sample: this, stream, isSalted, waitedForFrom, ...turn.updates };
    return generateAcrossUpdates(generation).catch(refuseIfTooManyImages);
  }
}

/** The policy's own reply, with nothing imposed on it. */
export async function sampleFreely(job: ReplyJob, onDelta: (delta: TextDelta) => void): Promise<SampledReply> {
  const { call } = job.turn;
  return new ReplySample(job, call.toolChoice === "none" ? [] : call.tools, onDelta).run();
}
