import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { idsOfSession, log } from "../../common/log.js";
import type { Answer, Policy, Question, Watcher } from "../policy/policy.js";
import type { UpdateRules } from "../policy/versioned-generation.js";
import type { CallRecord, Failure, SessionRecord, SessionStore } from "../store/store.js";
import { explainBranch } from "../tree/branches.js";
import { afterEcho } from "../tree/history.js";
import type { Placement, TurnTree } from "../tree/tree.js";
import type { ModelCall, Turn, Warning } from "../turn/types.js";
import { type Allowance, Budget } from "./budget.js";
import type { CallReport } from "./call-report.js";
import type { Generation } from "./generation.js";
import type { SessionLimits } from "./limits.js";

/** What all of a gateway's sessions share. */
export interface Services {
  readonly policy: Policy;
  readonly store: SessionStore;
  readonly updates: UpdateRules;
  /** How long a generation runs on with nobody waiting for it. */
  readonly reattachMs: number;
  /** A client that gives up after the engine has been silent for this long was failed by the engine. */
  readonly stallMs: number;
  readonly limits: SessionLimits;
  readonly onCall: (report: CallReport) => void;
  /** The session has left memory, and so can whatever else is kept for it. */
  readonly onUnload: (sessionId: string) => void;
}

/** An agent that gives up on a call which pauses or a busy engine have held for this long may have done so because of them. */
const NOTICEABLE_PAUSE_MS = 5000;

/** Turns one session's model calls into stored turns, or into stored failures. */
export class Recorder {
  private readonly sessionId: string;
  private readonly budget: Budget;
  private lastTokenAt = 0;

  constructor(
    private readonly session: SessionRecord,
    private readonly tree: TurnTree,
    private readonly services: Services,
  ) {
    const { store } = services;
    const abandoned = store.exclusions(session.id).filter(({ reason }) => reason === "cancelled");
    const tokensUsed = abandoned.reduce((sum, { tokens }) => sum + tokens, store.usage(session.id).completion_tokens);
    this.sessionId = session.id;
    const { turns, tokens } = session.settings.limits;
    const limits = { turns: Math.min(turns ?? Number.POSITIVE_INFINITY, services.limits.turns), tokens };
    this.budget = new Budget(limits, tree.turns.length, tokensUsed);
  }

  measure(call: ModelCall, placement: Placement): Promise<number> {
    return this.services.policy.measure(this.question(call, placement));
  }

  /** The turn is stored before this resolves. */
  async record(call: ModelCall, placement: Placement, generation: Generation): Promise<Turn> {
    let allowance: Allowance | undefined;
    let result: CallReport["result"] = "stored";
    try {
      const produce = await this.services.policy.prepare(this.question(call, placement));
      generation.signal.throwIfAborted();
      allowance = this.budget.admit();
      const answer = await produce(this.watcher(call, allowance, generation));
      generation.signal.throwIfAborted();
      return this.keep(call, placement, answer, generation);
    } catch (cause) {
      const error = this.fail(cause, generation.keys, generation);
      allowance?.release(error.code === "engine_failed" || error.code === "gateway_failed");
      result = error.code === "session_closed" ? "cancelled" : error.code;
      throw error;
    } finally {
      const { startedAt, start, sampledTokens } = generation;
      const counts = { promptTokens: start?.promptLength ?? 0, sampledTokens };
      this.services.onCall({ session: this.session, result, ms: Date.now() - startedAt, ...counts });
    }
  }

  /**
   * Many agents give up long before the engine's own deadline, and must not be scored for that. The silence counted
   * is the whole session's, so that an agent cannot bring it about by queueing calls behind its own.
   */
  clientLeft(generation: Generation): void {
    const silentMs = Date.now() - Math.max(generation.startedAt, this.lastTokenAt);
    const { stallMs, updates } = this.services;
    const pausedMs = updates.weights.pausedMs - generation.pausedBeforeMs;
    const wasHeld = pausedMs >= Math.min(stallMs, NOTICEABLE_PAUSE_MS);
    const wasBusy = generation.isTurnedAway && silentMs >= NOTICEABLE_PAUSE_MS;
    if (!generation.start || generation.settled || (silentMs < stallMs && !wasHeld && !wasBusy)) return;
    const [state, ms] = wasHeld ? ["paused", pausedMs] : [wasBusy ? "busy" : "silent", silentMs];
    const message = `the engine had been ${state} for ${Math.round(ms / 1000)} s when the agent gave up`;
    this.fail(new ApiError("engine_failed", message), generation.keys, {
      startedAt: Date.now(),
      sampledTokens: 0,
    });
  }

  private question(call: ModelCall, placement: Placement): Question {
    const { openedAt, settings } = this.session;
    return {
      sessionId: this.sessionId,
      openedAt,
      sampling: settings.sampling,
      call,
      placement,
      turns: this.tree.turns,
      updates: this.services.updates,
      prefixCache: settings.prefix_cache,
    };
  }

  private watcher(call: ModelCall, { tokens, take }: Allowance, generation: Generation): Watcher {
    return {
      signal: generation.signal,
      maxTokens: Math.min(tokens, this.session.settings.sampling.max_tokens ?? tokens, call.maxTokens ?? tokens),
      accept: (start) => generation.accept(start),
      take,
      heard: (count) => {
        this.lastTokenAt = Date.now();
        generation.sampledTokens += count;
        generation.isTurnedAway = false;
      },
      turnedAway: () => {
        generation.isTurnedAway = true;
      },
      emit: (delta) => generation.emit(delta),
    };
  }

  private keep(call: ModelCall, placement: Placement, answer: Answer, { startedAt }: Generation): Turn {
    const { store } = this.services;
    const { sessionId, tree } = this;
    const { maxTokens, overrun, warnings, ...recorded } = answer;
    const turn: Turn = {
      index: tree.turns.length,
      ...recorded,
      keys: { echo: afterEcho(placement.keys.history, answer.reply), ...placement.keys },
      branch: answer.branch ?? explainBranch(tree.turns, placement, call, ({ index }) => store.call(sessionId, index)),
      label: call.label,
      trainable: call.label !== "auxiliary" || this.session.settings.train_auxiliary,
      offeredTools: call.tools.length > 0,
      delivery: null,
    };
    const { messages, tools, templateArgs, warnings: ofCall, label: _stored, ...asked } = call;
    const shown = turn.parent === null ? { messages, tools, templateArgs } : { messages: placement.added };
    const record: CallRecord = Object.assign(shown, asked, { maxTokens });
    store.atomically(() => {
      store.addTurn(sessionId, turn, record, overrun, { startedAt, endedAt: Date.now() });
      for (const warning of [...ofCall, ...this.overridden(call), ...warnings]) store.countWarning(sessionId, warning);
    });
    tree.add(turn);
    return turn;
  }

  private overridden({ askedSampling: asked }: ModelCall): Warning[] {
    const used: Record<string, unknown> = this.session.settings.sampling;
    return Object.keys(asked).flatMap((name) =>
      asked[name] === used[name] ? [] : { code: "sampling_overridden", detail: name },
    );
  }

  /** Records why a call gave no turn, and returns the error for the agent. */
  private fail(
    cause: unknown,
    { history, parent }: Generation["keys"],
    { startedAt, sampledTokens }: Pick<Generation, "startedAt" | "sampledTokens">,
  ): ApiError {
    const { store } = this.services;
    const error =
      cause instanceof ApiError
        ? cause
        : new ApiError("gateway_failed", `the turn could not be recorded: ${messageOf(cause)}`);
    const { message } = error;
    const ids = idsOfSession(this.sessionId, this.session.settings.metadata);
    const code = error.code === "session_closed" ? "cancelled" : error.code;
    if (code === "engine_failed" || code === "gateway_failed") log.alarm(`session ${this.sessionId}: ${message}`, ids);
    try {
      if (code === "engine_failed" || code === "gateway_failed" || code === "cancelled") {
        const failure: Failure = { code, message, history, parent, sampledTokens, nextTurn: this.tree.turns.length };
        store.addFailure(this.sessionId, failure, { startedAt, endedAt: Date.now() });
      } else {
        store.countWarning(this.sessionId, { code, detail: "a call was refused" });
      }
    } catch (storeError) {
      // The session's record cannot show this one, so its code must: the runner's tunnel counts it.
      log.alarm(`session ${this.sessionId}: the store failed: ${messageOf(storeError)}`, ids);
      return new ApiError("gateway_failed", `${message}; the store failed: ${messageOf(storeError)}`);
    }
    return error;
  }
}
