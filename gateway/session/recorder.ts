import { randomId } from "../../src/shared/digest.js";
import { messageOf } from "../../src/shared/errors.js";
import type { Engine } from "../engines/engine.js";
import { type Sample, sample } from "../engines/sample.js";
import { GatewayError } from "../errors.js";
import { ReplyReader } from "../families/reply-reader.js";
import type { Model } from "../model/model.js";
import type { CallRecord, Failure, SessionSettings, SessionStore } from "../store/store.js";
import { explainBranch } from "../tree/branches.js";
import { afterEcho } from "../tree/history.js";
import { type Prompt, PromptBuilder } from "../tree/prompt.js";
import type { Placement, TurnTree } from "../tree/tree.js";
import type { ModelCall, Turn, Warning } from "../types.js";
import { type Allowance, Budget } from "./budget.js";
import type { Generation } from "./generation.js";

/** What all of a gateway's sessions share. */
export interface Services {
  readonly model: Model;
  readonly engine: Engine;
  readonly store: SessionStore;
  readonly contextLength: number;
  /** How long a generation runs on with nobody waiting for it. */
  readonly reattachMs: number;
  /** A client that gives up after the engine has been silent for this long was failed by the engine. */
  readonly stallMs: number;
  /** Tells the operator of a fault on our side. */
  readonly alarm: (message: string) => void;
}

/** Turns one session's model calls into stored turns, or into stored failures. */
export class Recorder {
  readonly prompts: PromptBuilder;
  private readonly budget: Budget;
  private lastTokenAt = 0;

  constructor(
    private readonly sessionId: string,
    private readonly settings: SessionSettings,
    private readonly tree: TurnTree,
    private readonly services: Services,
    openedAt: Date,
  ) {
    const { model, contextLength, store } = services;
    const abandoned = store.exclusions(sessionId).filter(({ reason }) => reason === "cancelled");
    const tokensUsed = abandoned.reduce((sum, { tokens }) => sum + tokens, store.usage(sessionId).completion_tokens);
    this.prompts = new PromptBuilder(model, contextLength, openedAt);
    this.budget = new Budget(settings.limits, tree.turns.length, tokensUsed);
  }

  /** The turn is stored before this resolves. */
  async record(call: ModelCall, placement: Placement, generation: Generation): Promise<Turn> {
    let allowance: Allowance | undefined;
    try {
      const prompt = await this.prompts.build(call, placement, this.tree.turns);
      generation.signal.throwIfAborted();
      allowance = this.budget.admit();
      return await this.generate(call, placement, prompt, allowance, generation);
    } catch (cause) {
      const error = this.fail(cause, generation.keys, generation);
      allowance?.release(error.code === "engine_failed" || error.code === "gateway_failed");
      throw error;
    }
  }

  /**
   * Many agents give up long before the engine's own deadline, and must not be scored for that. The silence counted
   * is the whole session's, so that an agent cannot bring it about by queueing calls behind its own.
   */
  clientLeft(generation: Generation): void {
    const silentMs = Date.now() - Math.max(generation.startedAt, this.lastTokenAt);
    if (!generation.start || generation.settled || silentMs < this.services.stallMs) return;
    const message = `the engine had been silent for ${Math.round(silentMs / 1000)} s when the agent gave up`;
    this.fail(new GatewayError("engine_failed", message), generation.keys, {
      startedAt: Date.now(),
      sampledTokens: 0,
    });
  }

  private async generate(
    call: ModelCall,
    placement: Placement,
    prompt: Prompt,
    allowance: Allowance,
    generation: Generation,
  ): Promise<Turn> {
    const { model, engine, store, contextLength } = this.services;
    const { sampling } = this.settings;
    const room = contextLength - prompt.ids.length;
    const maxTokens = Math.min(room, allowance.tokens, sampling.max_tokens ?? room, call.maxTokens ?? room);

    const id = randomId();
    generation.accept({ id, promptLength: prompt.ids.length });
    const callable = call.toolChoice === "none" ? [] : call.tools;
    const options = { startsInReasoning: prompt.startsInReasoning, tools: callable, stop: call.stop };
    const reader = new ReplyReader(model, options, (delta) => generation.emit(delta));
    reader.force(prompt.forcedIds);
    const request = {
      sessionId: this.sessionId,
      promptIds: prompt.ids,
      sampling: { ...sampling, max_tokens: maxTokens },
      stopIds: model.stopIds,
    };
    const onId = (sampledId: number): boolean => {
      this.lastTokenAt = Date.now();
      generation.sampledTokens++;
      reader.push(sampledId);
      return !reader.stopped;
    };
    const sampled = await sample(engine, request, { take: allowance.take, onId }, generation.signal);
    generation.signal.throwIfAborted();
    const { reply, warnings } = reader.end(id, sampled.finishReason);

    const turn: Turn = {
      index: this.tree.turns.length,
      parent: prompt.parent?.index ?? null,
      keys: { ...placement.keys, echo: afterEcho(placement.keys.history, reply) },
      branch:
        prompt.branch ??
        explainBranch(this.tree.turns, placement, call, ({ index }) => store.call(this.sessionId, index)),
      label: call.label,
      trainable: call.label !== "auxiliary" || this.settings.train_auxiliary,
      offeredTools: call.tools.length > 0,
      contextIds: prompt.contextIds,
      sampledIds: Uint32Array.from(sampled.ids),
      logprobs: Float64Array.from(sampled.logprobs),
      promptLength: prompt.ids.length,
      reply,
      promptDigest: sampled.promptDigest,
      sampleDigest: sampled.sampleDigest,
      delivery: null,
    };
    const { messages, tools, templateArgs, warnings: _counted, label: _stored, ...asked } = call;
    const shown = prompt.parent ? { messages: placement.added } : { messages, tools, templateArgs };
    const record: CallRecord = { ...shown, ...asked, maxTokens };
    store.atomically(() => {
      store.addTurn(this.sessionId, turn, record, sampled.overrun, {
        startedAt: generation.startedAt,
        endedAt: Date.now(),
      });
      for (const warning of [...this.warningsAbout(call, sampled, turn), ...warnings])
        store.countWarning(this.sessionId, warning);
    });
    this.tree.add(turn);
    return turn;
  }

  private warningsAbout(
    { warnings, askedSampling, tools }: ModelCall,
    { ids }: Sample,
    { reply, branch }: Turn,
  ): Warning[] {
    const { template, stopIds, supportsTools } = this.services.model;
    const used: Record<string, unknown> = this.settings.sampling;
    const overridden = Object.keys(askedSampling).filter((name) => askedSampling[name] !== used[name]);
    const all = [...warnings, ...overridden.map((name) => ({ code: "sampling_overridden", detail: name }))];
    if (tools.length > 0 && !template.rendersTools)
      all.push({ code: "tools_not_rendered", detail: "the chat template does not show tools to the model" });
    else if (tools.length > 0 && !supportsTools)
      all.push({
        code: "tools_not_parsed",
        detail: "the model's way to call tools is not known, so its calls stay text",
      });
    if (branch?.reason === "template_not_appendable") all.push({ code: branch.reason, detail: branch.detail });
    const stopAt = ids.findIndex((id) => stopIds.includes(id));
    if (stopAt < 0 ? reply.finishReason === "stop" && reply.stopSequence === null : stopAt < ids.length - 1)
      all.push({ code: "stop_token_mismatch", detail: "the engine did not stop at the model's end-of-turn token" });
    return all;
  }

  /** Records why a call gave no turn, and returns the error for the agent. */
  private fail(
    cause: unknown,
    { history, parent }: Generation["keys"],
    { startedAt, sampledTokens }: Pick<Generation, "startedAt" | "sampledTokens">,
  ): GatewayError {
    const { store, alarm } = this.services;
    const error =
      cause instanceof GatewayError
        ? cause
        : new GatewayError("gateway_failed", `the turn could not be recorded: ${messageOf(cause)}`);
    const { message } = error;
    const code = error.code === "session_closed" ? "cancelled" : error.code;
    if (code === "engine_failed" || code === "gateway_failed") alarm(`session ${this.sessionId}: ${message}`);
    try {
      if (code === "engine_failed" || code === "gateway_failed" || code === "cancelled") {
        const failure: Failure = { code, message, history, parent, sampledTokens, nextTurn: this.tree.turns.length };
        store.addFailure(this.sessionId, failure, { startedAt, endedAt: Date.now() });
      } else {
        store.countWarning(this.sessionId, { code, detail: "a call was refused" });
      }
    } catch (storeError) {
      // The session's record cannot show this one, so its code must: the runner's tunnel counts it.
      alarm(`session ${this.sessionId}: the store failed: ${messageOf(storeError)}`);
      return new GatewayError("gateway_failed", `${message}; the store failed: ${messageOf(storeError)}`);
    }
    return error;
  }
}
