import { messageOf } from "../../src/shared/errors.js";
import type { Engine } from "../engines/engine.js";
import { sample } from "../engines/sample.js";
import { GatewayError, promptTooLong } from "../errors.js";
import { ReplyReader } from "../families/reply-reader.js";
import type { Model } from "../model/model.js";
import type { CallRecord, Failure, SessionSettings, SessionStore } from "../store/store.js";
import { afterEcho } from "../tree/history.js";
import { buildPrompt } from "../tree/prompt.js";
import type { Placement, TurnTree } from "../tree/tree.js";
import type { ModelCall, Turn, Warning } from "../types.js";
import type { Generation } from "./generation.js";

/** What all of a gateway's sessions share. */
export interface Services {
  readonly model: Model;
  readonly engine: Engine;
  readonly store: SessionStore;
  readonly contextLength: number;
  /** How long a generation runs on with nobody waiting for it. */
  readonly reattachMs: number;
  /** Tells the operator of a fault on our side. */
  readonly alarm: (message: string) => void;
}

/** Turns one session's model calls into stored turns, or into stored failures. */
export class Recorder {
  constructor(
    private readonly sessionId: string,
    private readonly settings: SessionSettings,
    private readonly tree: TurnTree,
    private readonly services: Services,
  ) {}

  /** `tokensLeft` throws when the session's budget is spent. The turn is stored before this resolves. */
  async record(call: ModelCall, placement: Placement, generation: Generation, tokensLeft: () => number): Promise<Turn> {
    const startedAt = Date.now();
    try {
      return await this.generate(call, placement, generation, tokensLeft, startedAt);
    } catch (error) {
      throw this.fail(error, placement, generation, startedAt);
    }
  }

  private async generate(
    call: ModelCall,
    placement: Placement,
    generation: Generation,
    tokensLeft: () => number,
    startedAt: number,
  ): Promise<Turn> {
    const { model, engine, store, contextLength } = this.services;
    const { sampling } = this.settings;

    const prompt = await buildPrompt(call, placement, this.tree.turns, model);
    generation.signal.throwIfAborted();
    const room = contextLength - prompt.ids.length;
    // A prompt that fills the window exactly is one token short of room for a reply.
    if (room < 1) throw promptTooLong(Math.max(prompt.ids.length, contextLength + 1), contextLength);
    const maxTokens = Math.min(room, tokensLeft(), sampling.max_tokens ?? room, call.maxTokens ?? room);
    generation.accept();

    const readsCalls = call.tools.length > 0 && call.toolChoice !== "none";
    const reader = new ReplyReader(model, { startsInReasoning: prompt.startsInReasoning, readsCalls }, (delta) =>
      generation.emit(delta),
    );
    reader.push(prompt.forcedIds);
    const request = { promptIds: prompt.ids, sampling: { ...sampling, max_tokens: maxTokens }, stopIds: model.stopIds };
    const onIds = (ids: readonly number[]): void => {
      generation.sampledTokens += ids.length;
      reader.push(ids);
    };
    const sampled = await sample(engine, request, onIds, generation.signal);
    generation.signal.throwIfAborted();
    const { reply, warnings } = reader.end(sampled.finishReason);

    const turn: Turn = {
      index: this.tree.turns.length,
      parent: prompt.parent?.index ?? null,
      keys: { ...placement.keys, echo: afterEcho(placement.keys.history, reply) },
      branch: prompt.branch ?? this.tree.explain(placement, call),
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
    const { messages, tools, templateArgs, toolChoice, askedSampling } = call;
    const shown = prompt.parent ? { messages: placement.added } : { messages, tools, templateArgs };
    const record: CallRecord = { ...shown, toolChoice, askedSampling, maxTokens };
    store.atomically(() => {
      store.addTurn(this.sessionId, turn, record, { startedAt, endedAt: Date.now() });
      for (const warning of [...this.warningsAbout(call), ...warnings]) store.countWarning(this.sessionId, warning);
    });
    this.tree.add(turn);
    return turn;
  }

  private warningsAbout({ warnings, askedSampling, tools }: ModelCall): Warning[] {
    const used: Record<string, unknown> = this.settings.sampling;
    const overridden = Object.keys(askedSampling).filter((name) => askedSampling[name] !== used[name]);
    const toolsHidden = tools.length > 0 && !this.services.model.template.rendersTools;
    return [
      ...warnings,
      ...overridden.map((name) => ({ code: "sampling_overridden", detail: name })),
      ...(toolsHidden
        ? [{ code: "tools_not_rendered", detail: "the chat template does not show tools to the model" }]
        : []),
    ];
  }

  /** Records why a call gave no turn, and returns the error for the agent. */
  private fail(cause: unknown, { keys }: Placement, generation: Generation, startedAt: number): GatewayError {
    const { store, alarm } = this.services;
    const error =
      cause instanceof GatewayError
        ? cause
        : new GatewayError("gateway_failed", `the turn could not be recorded: ${messageOf(cause)}`);
    const code = generation.signal.aborted ? "cancelled" : error.code;
    if (code === "engine_failed" || code === "gateway_failed") alarm(`session ${this.sessionId}: ${error.message}`);
    try {
      if (code === "engine_failed" || code === "gateway_failed" || code === "cancelled") {
        const failure: Failure = {
          code,
          message: error.message,
          history: keys.history,
          sampledTokens: generation.sampledTokens,
          nextTurn: this.tree.turns.length,
        };
        store.addFailure(this.sessionId, failure, { startedAt, endedAt: Date.now() });
      } else {
        store.countWarning(this.sessionId, { code, detail: "a call was refused" });
      }
    } catch (storeError) {
      // The session's record cannot show this one, so its code must: the runner's tunnel counts it.
      alarm(`session ${this.sessionId}: the store failed: ${messageOf(storeError)}`);
      return new GatewayError("gateway_failed", `${error.message}; the store failed: ${messageOf(storeError)}`);
    }
    return error;
  }
}
