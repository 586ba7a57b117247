import type { GatewayInfo, Sampling } from "../../common/api.js";
import { restIfHuge } from "../../common/async.js";
import { digestOf, randomId } from "../../common/digest.js";
import { InputError } from "../../common/errors.js";
import type { Engine, EngineRequest } from "../engines/engine.js";
import { Sample } from "../engines/sample.js";
import { ReasoningEfforts } from "../model/effort.js";
import { ReplyReader } from "../model/families/reply-reader.js";
import type { Model } from "../model/model.js";
import { type Prompt, PromptBuilder } from "../tree/prompt.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { Provenance, TokenBatch } from "../turn/tokens.js";
import type { ModelCall, Reply, Warning } from "../turn/types.js";
import { generateAcrossUpdates } from "./across-updates.js";
import type { Policy, PreparedTurn, TokenReservation, TurnRequest, TurnResult } from "./policy.js";

export function chooseContextLength(model: Model, engine: Engine, asked: number | undefined): number {
  if (asked && engine.contextLength && asked > engine.contextLength)
    throw new InputError(`--context-length: ${asked} is more than the engine's ${engine.contextLength}`);
  const chosen = asked ?? engine.contextLength ?? model.maxPositions;
  if (!chosen) throw new InputError("--context-length is needed: neither the engine nor the model's files state it");
  return chosen;
}

/** The sink of a model call. Each token is checked, drawn from the budget, and read as text. */
class ReplySample extends Sample {
  constructor(
    request: EngineRequest,
    private readonly model: Model,
    private readonly reservation: TokenReservation,
    private readonly reader: ReplyReader,
    private readonly stream: ReplyStream,
  ) {
    super(request);
  }

  override push(batch: TokenBatch<unknown>): void {
    this.check(batch);
    for (const [at, id] of batch.ids.entries()) {
      if (!this.reservation.take()) this.cut(batch, at, "length");
      refuseIfImpossible(this.model, id);
      this.stream.noteProgress(1);
      this.reader.push(id);
      if (this.reader.stopped) this.cut(batch, at + 1, "stop");
    }
    this.keep(batch, batch.ids.length);
  }
}

/** An id that the model cannot have sampled shows that the engine holds another. */
function refuseIfImpossible({ tokenizer, vocabularySize }: Model, id: number): void {
  if (tokenizer.has(id) || id < (vocabularySize ?? 0)) return;
  const limit = vocabularySize ? `vocab_size is ${vocabularySize}` : "no config.json gives a vocab_size";
  throw new Error(`it sampled the id ${id}, which the tokenizer lacks, and ${limit}; does it serve that model?`);
}

/** Renders and encodes each call, and has an engine sample ids. */
export class TokenPolicy implements Policy {
  readonly info: GatewayInfo;
  private readonly efforts: ReasoningEfforts;

  constructor(
    name: string,
    private readonly model: Model,
    private readonly engine: Engine,
    contextLength?: number,
    /** The user says that each update empties the engine's cache. */
    private readonly cacheIsFlushed = false,
  ) {
    this.efforts = new ReasoningEfforts(model.template);
    this.info = {
      model: name,
      fingerprint: digestOf([name, engine.modelName, model.fingerprint]),
      context_length: chooseContextLength(model, engine, contextLength),
      supports_tools: model.supportsTools,
    };
  }

  provenance(sampling: Sampling): Provenance {
    return {
      has_tokens: true,
      logprobs_mode: this.engine.logprobsMode(sampling),
      special_tokens: this.model.specialTokens,
      prefix_cache: this.cacheIsFlushed ? "flushed" : this.engine.saltsCache ? "salted" : "unsalted",
      template: this.model.templateDigest,
    };
  }

  adapt(call: ModelCall): ModelCall {
    return this.efforts.applyTo(call);
  }

  async measure(request: TurnRequest): Promise<number> {
    return (await this.prompts(request)).measure(request.call, request.placement, request.turns);
  }

  async prepare(request: TurnRequest): Promise<PreparedTurn> {
    const prompt = await (await this.prompts(request)).build(request.call, request.placement, request.turns);
    return { sample: (reservation, stream) => this.sample(request, prompt, reservation, stream) };
  }

  release(sessionId: string): void {
    this.engine.release?.(sessionId);
  }

  private async prompts({ openedAt, placement }: TurnRequest): Promise<PromptBuilder> {
    await restIfHuge(placement.added.reduce((length, { content }) => length + content.length, 0));
    return new PromptBuilder(this.model, this.info.context_length, openedAt);
  }

  private async sample(
    { sessionId, call, sampling, updates, prefixCache }: TurnRequest,
    prompt: Prompt,
    reservation: TokenReservation,
    stream: ReplyStream,
  ): Promise<TurnResult> {
    const { model, engine } = this;
    const id = randomId();
    stream.begin({ id, promptLength: prompt.ids.length });

    const tools = call.toolChoice === "none" ? [] : call.tools;
    const reading = { startsInReasoning: prompt.startsInReasoning, tools, stop: call.stop };
    const reader = new ReplyReader(model, reading, (delta) => stream.write(delta));
    reader.force(prompt.forcedIds);

    const maxTokens = Math.min(reservation.maxTokens, this.info.context_length - prompt.ids.length);
    const request = {
      sessionId,
      promptIds: prompt.ids,
      sampling: Object.assign({}, sampling, { max_tokens: maxTokens }),
      stopIds: model.stopIds,
    };
    const sample = new ReplySample(request, model, reservation, reader, stream);
    const generation = generateAcrossUpdates({
      engine,
      sample,
      stream,
      isSalted: prefixCache !== "flushed",
      ...updates,
    });
    const { finishReason, ...result } = await sample.resultOf(generation, stream.signal);
    const { reply, warnings } = reader.end(id, finishReason);

    return {
      parent: prompt.parent?.index ?? null,
      branch: prompt.branch,
      contextIds: prompt.contextIds,
      promptLength: prompt.ids.length,
      replyLength: sample.length,
      reply: call.prefill ? { prefill: call.prefill, ...reply } : reply,
      maxTokens,
      warnings: [...this.warningsAbout(call, prompt, result.sampled.ids, reply), ...warnings],
      ...result,
    };
  }

  private warningsAbout(call: ModelCall, { branch }: Prompt, ids: Uint32Array, reply: Reply): Warning[] {
    const { template, tokenizer, stopIds, supportsTools } = this.model;
    const all: Warning[] = [];
    if (call.tools.length > 0 && !template.rendersTools)
      all.push({ code: "tools_not_rendered", detail: "the chat template does not show tools to the model" });
    else if (call.tools.length > 0 && !supportsTools)
      all.push({
        code: "tools_not_parsed",
        detail: "the model's way to call tools is not known, so its calls stay text",
      });
    if (branch?.reason === "template_not_appendable") all.push({ code: branch.reason, detail: branch.detail });
    const stopAt = ids.findIndex((id) => stopIds.includes(id));
    if (stopAt < 0 ? reply.finishReason === "stop" && reply.stopSequence === null : stopAt < ids.length - 1)
      all.push({ code: "stop_token_mismatch", detail: "the engine did not stop at the model's end-of-turn token" });
    if (!ids.every((id) => tokenizer.has(id)))
      all.push({ code: "padding_token", detail: "the model sampled an id that the tokenizer has no text for" });
    return all;
  }
}
