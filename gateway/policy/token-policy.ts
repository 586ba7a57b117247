import type { GatewayInfo, Sampling } from "../../common/api.js";
import { digestOf, randomId } from "../../common/digest.js";
import { InputError } from "../../common/errors.js";
import type { Engine } from "../engines/engine.js";
import { sample } from "../engines/sample.js";
import { ReplyReader } from "../model/families/reply-reader.js";
import type { Model } from "../model/model.js";
import { type Prompt, PromptBuilder } from "../tree/prompt.js";
import type { Provenance } from "../turn/tokens.js";
import type { Reply, Warning } from "../turn/types.js";
import type { Answer, Policy, Question, Watcher } from "./policy.js";
import { VersionedGeneration } from "./versioned-generation.js";

export function chooseContextLength(model: Model, engine: Engine, asked: number | undefined): number {
  if (asked && engine.contextLength && asked > engine.contextLength)
    throw new InputError(`--context-length: ${asked} is more than the engine's ${engine.contextLength}`);
  const chosen = asked ?? engine.contextLength ?? model.maxPositions;
  if (!chosen) throw new InputError("--context-length is needed: neither the engine nor the model's files state it");
  return chosen;
}

/** Renders and encodes each call, and has an engine sample ids. */
export class TokenPolicy implements Policy {
  readonly info: GatewayInfo;

  constructor(
    name: string,
    private readonly model: Model,
    private readonly engine: Engine,
    contextLength?: number,
    /** The user says that each update empties the engine's cache. */
    private readonly cacheIsFlushed = false,
  ) {
    this.info = {
      model: name,
      fingerprint: digestOf([name, engine.modelName, model.fingerprint]),
      context_length: chooseContextLength(model, engine, contextLength),
      supports_tools: model.supportsTools,
    };
  }

  recording(sampling: Sampling): Provenance {
    return {
      has_tokens: true,
      logprobs_mode: this.engine.logprobsMode(sampling),
      special_tokens: this.model.specialTokens,
      prefix_cache: this.cacheIsFlushed ? "flushed" : this.engine.saltsCache ? "salted" : "unsalted",
      template: this.model.templateDigest,
    };
  }

  measure(question: Question): Promise<number> {
    return this.prompts(question).measure(question.call, question.placement, question.turns);
  }

  async prepare(question: Question): Promise<(watcher: Watcher) => Promise<Answer>> {
    const prompt = await this.prompts(question).build(question.call, question.placement, question.turns);
    return (watcher) => this.answer(question, prompt, watcher);
  }

  release(sessionId: string): void {
    this.engine.release?.(sessionId);
  }

  private prompts({ openedAt }: Question): PromptBuilder {
    return new PromptBuilder(this.model, this.info.context_length, openedAt);
  }

  private async answer(question: Question, prompt: Prompt, watcher: Watcher): Promise<Answer> {
    const { sessionId, call, sampling } = question;
    const maxTokens = Math.min(watcher.maxTokens, this.info.context_length - prompt.ids.length);
    const id = randomId();
    watcher.accept({ id, promptLength: prompt.ids.length });

    const tools = call.toolChoice === "none" ? [] : call.tools;
    const reader = new ReplyReader(
      this.model,
      { startsInReasoning: prompt.startsInReasoning, tools, stop: call.stop },
      watcher.emit,
    );
    reader.force(prompt.forcedIds);
    const onId = (sampledId: number): boolean => {
      this.refuseIfImpossible(sampledId);
      watcher.heard(1);
      reader.push(sampledId);
      return !reader.stopped;
    };
    const request = {
      sessionId,
      promptIds: prompt.ids,
      sampling: Object.assign({}, sampling, { max_tokens: maxTokens }),
      stopIds: this.model.stopIds,
    };
    const isSalted = question.prefixCache !== "flushed";
    const generation = new VersionedGeneration(this.engine, question.updates, isSalted, watcher.turnedAway);
    const sampled = await sample(generation, request, { take: watcher.take, onId }, watcher.signal);
    const { reply, warnings } = reader.end(id, sampled.finishReason);

    return {
      parent: prompt.parent?.index ?? null,
      branch: prompt.branch,
      contextIds: prompt.contextIds,
      sampled: {
        ids: Uint32Array.from(sampled.ids),
        logprobs: Float64Array.from(sampled.logprobs),
        versions: generation.runs(sampled.ids.length),
      },
      promptLength: prompt.ids.length,
      replyLength: sampled.ids.length,
      reply,
      promptDigest: sampled.promptDigest,
      sampleDigest: sampled.sampleDigest,
      maxTokens,
      overrun: sampled.overrun,
      warnings: [...this.warningsAbout(question, prompt, sampled.ids, reply), ...warnings],
    };
  }

  /** An id that the model cannot have sampled shows that the engine holds another. */
  private refuseIfImpossible(id: number): void {
    const { tokenizer, vocabularySize } = this.model;
    if (tokenizer.has(id) || id < (vocabularySize ?? 0)) return;
    const limit = vocabularySize ? `vocab_size is ${vocabularySize}` : "no config.json gives a vocab_size";
    throw new Error(`it sampled the id ${id}, which the tokenizer lacks, and ${limit}; does it serve that model?`);
  }

  private warningsAbout({ call }: Question, { branch }: Prompt, ids: readonly number[], reply: Reply): Warning[] {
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
