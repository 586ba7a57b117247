import type { GatewayInfo, Sampling } from "../../common/api.js";
import { restIfHuge } from "../../common/async.js";
import { digestOf, randomId } from "../../common/digest.js";
import { InputError } from "../../common/errors.js";
import type { Engine } from "../engines/engine.js";
import { ReasoningEfforts } from "../model/effort.js";
import type { Model } from "../model/model.js";
import { type Prompt, PromptBuilder } from "../tree/prompt.js";
import type { ReplyStream } from "../turn/reply-stream.js";
import type { Provenance } from "../turn/tokens.js";
import type { ModelCall, Reply, Warning } from "../turn/types.js";
import { ImageExpander } from "./image-expander.js";
import { refuseHeavyImages } from "./image-limits.js";
import { refuseBadSchema } from "./output/check.js";
import { sampleFitted } from "./output/fitted-reply.js";
import type { Policy, PreparedTurn, TokenReservation, TurnRequest, TurnResult } from "./policy.js";
import { prefillOf, sampleFreely } from "./reply-sampler.js";

export function chooseContextLength(model: Model, engine: Engine, asked: number | undefined): number {
  if (asked && engine.contextLength && asked > engine.contextLength)
    throw new InputError(`--context-length: ${asked} is more than the engine's ${engine.contextLength}`);
  const chosen = asked ?? engine.contextLength ?? model.maxPositions;
  if (!chosen) throw new InputError("--context-length is needed: neither the engine nor the model's files state it");
  return chosen;
}

export interface TokenPolicyOptions {
  readonly contextLength?: number | undefined;
  /** The user says that each update empties the engine's cache. */
  readonly cacheIsFlushed?: boolean;
  /** Where both the model and the engine take them. */
  readonly showsImages?: boolean;
  readonly recordsRoutes?: boolean;
}

/** Renders and encodes each call, and has an engine sample ids. */
export class TokenPolicy implements Policy {
  readonly info: GatewayInfo;
  private readonly model: Model;
  private readonly efforts: ReasoningEfforts;
  private readonly expander: ImageExpander | undefined;

  constructor(
    name: string,
    model: Model,
    private readonly engine: Engine,
    private readonly options: TokenPolicyOptions = {},
  ) {
    const { contextLength, showsImages, recordsRoutes } = options;
    if (recordsRoutes && !engine.givesRoutes)
      throw new InputError(
        "--routed-experts: this engine gives none; vLLM, SGLang and a Python engine with gives_routes do",
      );
    if (showsImages && engine.takesImages && model.imageToken !== null)
      this.expander = new ImageExpander(model, engine, model.imageToken);
    this.model = this.expander ? model : (model.textOnly ?? model);
    const extras = { ...(this.expander && { images: true }), ...(recordsRoutes && { routed_experts: true }) };
    this.efforts = new ReasoningEfforts(model.template);
    this.info = {
      model: name,
      fingerprint: digestOf([name, engine.modelName, model.fingerprint, ...Object.keys(extras)]),
      context_length: chooseContextLength(model, engine, contextLength),
      supports_tools: model.supportsTools,
      ...extras,
    };
  }

  provenance(sampling: Sampling): Provenance {
    return {
      has_tokens: true,
      logprobs_mode: this.engine.logprobsMode(sampling),
      special_tokens: this.model.specialTokens,
      prefix_cache: this.options.cacheIsFlushed ? "flushed" : this.engine.saltsCache ? "salted" : "unsalted",
      template: this.model.templateDigest,
      ...(this.options.recordsRoutes && { routed_experts: true }),
      ...(this.expander && { image_token: this.expander.tokenId }),
    };
  }

  adapt(call: ModelCall): ModelCall {
    return this.efforts.applyTo(call);
  }

  async measure(request: TurnRequest): Promise<number> {
    return (await this.prompts(request)).measure(request.call, request.placement, request.turns);
  }

  async prepare(request: TurnRequest, stream: ReplyStream): Promise<PreparedTurn> {
    if (request.call.outputFormat) await refuseBadSchema(request.call.outputFormat);
    const prompt = await (await this.prompts(request, stream)).build(request.call, request.placement, request.turns);
    refuseHeavyImages(prompt.images, request);
    return { sample: (reservation, stream) => this.sample(request, prompt, reservation, stream) };
  }

  release(sessionId: string): void {
    this.engine.release?.(sessionId);
  }

  /** A count has no `stream`. */
  private async prompts(request: TurnRequest, stream?: ReplyStream): Promise<PromptBuilder> {
    const { openedAt, placement } = request;
    const { expander } = this;
    const images = stream ? expander?.forCall(request, stream) : expander?.forCount(request);
    await restIfHuge(placement.added.reduce((length, { content }) => length + content.length, 0));
    return new PromptBuilder(this.model, this.info.context_length, openedAt, images);
  }

  private async sample(
    turn: TurnRequest,
    prompt: Prompt,
    reservation: TokenReservation,
    stream: ReplyStream,
  ): Promise<TurnResult> {
    const { model, engine } = this;
    const id = randomId();
    stream.begin({ id, promptLength: prompt.ids.length });

    const { call } = turn;
    const maxTokens = Math.min(reservation.maxTokens, this.info.context_length - prompt.ids.length);
    // The parent's last id was sampled, and has not been read yet.
    const held = Math.max(0, prompt.ids.length - prompt.contextIds.length - 1);
    const routesFrom = this.options.recordsRoutes ? held : undefined;
    const job = { id, model, engine, turn, prompt, routesFrom, maxTokens, reservation, stream };
    const { reply, warnings, imagesDigest, ...result } = await (call.outputFormat
      ? sampleFitted(job, call.outputFormat)
      : sampleFreely(job, (delta) => stream.write(delta)));

    return {
      parent: prompt.parent?.index ?? null,
      branch: prompt.branch,
      contextIds: prompt.contextIds,
      images: imagesDigest
        ? { added: prompt.images.filter(({ start }) => start >= held), sentDigest: imagesDigest }
        : undefined,
      promptLength: prompt.ids.length,
      replyLength: result.sampled.ids.length,
      reply: call.prefill ? { ...prefillOf(job), ...reply } : reply,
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
