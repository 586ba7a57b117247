import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { idsOfSession, log } from "../../common/log.js";
import type { TurnRequest, TurnResult } from "../policy/policy.js";
import type { Replayed, Replayer } from "../replay/replayer.js";
import type { Failure, SessionRecord } from "../store/store.js";
import { explainBranch, rowPerTurnWarnings } from "../tree/branches.js";
import { afterEcho } from "../tree/history.js";
import type { Placement, TurnTree } from "../tree/tree.js";
import { withinCallLimits } from "../turn/call-limits.js";
import type { Image } from "../turn/images.js";
import type { CallRecord, ModelCall, Turn, Warning } from "../turn/types.js";
import { unreadCallWarnings } from "../turn/unread-call.js";
import { Budget, type Reservation } from "./budget.js";
import type { PendingReply, PlacedCall } from "./pending-reply.js";
import type { CallReport, Services } from "./services.js";

/** An agent that gives up on a call which pauses or a busy engine have held for this long may have done so because of them. */
const NOTICEABLE_PAUSE_MS = 5000;

const resultOf = ({ code }: ApiError) => (code === "session_closed" ? "cancelled" : code);
const isOurFault = (code: string) => code === "engine_failed" || code === "gateway_failed";
const refusal = (code: string): Warning => ({ code, detail: "a call was refused" });
const budgetedTokens = ({ replyLength, reply }: Pick<Turn, "replyLength" | "reply">): number =>
  replyLength + (reply.refit?.unfit ?? 0);

/** Turns one session's model calls into stored turns, or into stored failures. */
export class Recorder {
  private readonly budget: Budget;
  /** The last sign of life in the replies that have ended. */
  private heardAt = 0;
  /** The last reply that the store had no room for. A retry of its call gets it, and costs the engine nothing. */
  private unstored: { readonly placement: Placement; readonly result: TurnResult } | undefined;

  constructor(
    private readonly session: SessionRecord,
    private readonly tree: TurnTree,
    private readonly services: Services,
    private readonly replayer: Replayer | undefined,
  ) {
    const { store } = services;
    const dropped = store.exclusions(session.id).filter(({ reason }) => reason === "cancelled");
    const tokensUsed = dropped.reduce((sum, { tokens }) => sum + tokens, store.usage(session.id).completion_tokens);
    const { turns, tokens } = session.settings.limits;
    const limits = { turns: Math.min(turns ?? Infinity, services.limits.turns), tokens };
    this.budget = new Budget(limits, tree.turns.length, tokensUsed);
  }

  measure(call: ModelCall, placement: Placement): Promise<number> {
    return this.services.policy.measure(this.turnRequest(call, placement));
  }

  /** Stores the recorded turn that answers this call, if there is one. */
  replay(placed: PlacedCall): Replayed | undefined {
    const replayed = this.replayer?.take(placed);
    if (!replayed) return undefined;
    const { turn } = replayed;
    this.budget.charge(budgetedTokens(turn));
    this.services.policy.replayed?.(turn, placed);
    return replayed;
  }

  /** Samples the reply, stores it, and only then ends it. A failure is stored too, and goes to the reply's readers. */
  async record(reply: PendingReply): Promise<void> {
    const { call, placement } = reply.placed;
    let reservation: Reservation | undefined;
    let toStore: TurnResult | undefined;
    let result: CallReport["result"] = "stored";
    try {
      const prepared = await this.services.policy.prepare(this.turnRequest(call, placement), reply);
      reply.signal.throwIfAborted();
      const { max_tokens: sessionMax } = this.session.settings.sampling;
      reservation = this.budget.reserve(Math.min(sessionMax ?? Infinity, call.maxTokens ?? Infinity));
      // Only now, since a call that was refused when it was recorded has no turn, and is refused again above.
      this.replayer?.requireNew(reply.placed);
      const turnResult =
        this.takeUnstored(reply, reservation) ??
        withinCallLimits(call, await prepared.sample(reservation, reply), reply);
      reply.signal.throwIfAborted();
      toStore = turnResult;
      const turn = this.storeTurn(reply, turnResult);
      toStore = undefined;
      reply.end(turn);
    } catch (cause) {
      const error = this.storeFailure(cause, reply.placed, reply, toStore);
      reservation?.release(isOurFault(error.code));
      result = resultOf(error);
      reply.fail(error);
    }
    const { startedAt, start, sampledTokens, heardAt } = reply;
    const promptTokens = start?.promptLength ?? 0;
    this.heardAt = Math.max(this.heardAt, heardAt);
    this.services.onCall?.({ session: this.session, result, ms: Date.now() - startedAt, promptTokens, sampledTokens });
  }

  /** For a call that is known to be refused without being prepared. */
  refuse(error: ApiError, startedAt: number): ApiError {
    const [{ session }, { store, onCall }] = [this, this.services];
    store.countWarning(session.id, refusal(error.code));
    onCall?.({ session, result: error.code, ms: Date.now() - startedAt, promptTokens: 0, sampledTokens: 0 });
    return error;
  }

  /**
   * Many agents give up long before the engine's own deadline, and must not be scored for that. The silence counted
   * is the whole session's, so that an agent cannot bring it about by queueing calls behind its own.
   */
  clientLeft(reply: PendingReply, pending: Iterable<PendingReply>): void {
    const heardAt = Math.max(this.heardAt, ...Array.from(pending, (each) => each.heardAt));
    const silentMs = Date.now() - Math.max(reply.startedAt, heardAt);
    const { stallMs, updates } = this.services;
    const pausedMs = updates.weights.pausedMs - reply.pausedBeforeMs;
    const wasHeld = pausedMs >= Math.min(stallMs, NOTICEABLE_PAUSE_MS);
    const wasBusy = reply.isEngineBusy && silentMs >= NOTICEABLE_PAUSE_MS;
    if (!(reply.start || reply.isExpandingImages) || (silentMs < stallMs && !wasHeld && !wasBusy)) return;
    const [state, ms] = wasHeld ? ["paused", pausedMs] : [wasBusy ? "busy" : "silent", silentMs];
    const message = `the engine had been ${state} for ${Math.round(ms / 1000)} s when the agent gave up`;
    this.storeFailure(new ApiError("engine_failed", message), reply.placed, {
      startedAt: Date.now(),
      sampledTokens: 0,
    });
  }

  private takeUnstored(reply: PendingReply, reservation: Reservation): TurnResult | undefined {
    if (!this.unstored) return undefined;
    const { placement, result } = this.unstored;
    const tokens = budgetedTokens(result);
    const isRetry = reply.answers({ placement }) && placement.parent === reply.placed.placement.parent;
    if (!isRetry || tokens > reservation.maxTokens) return undefined;
    this.unstored = undefined;
    for (let taken = 0; taken < tokens; taken++) reservation.take();
    reply.writeWhole(result);
    return result;
  }

  private turnRequest(call: ModelCall, placement: Placement): TurnRequest {
    const { id, openedAt, settings } = this.session;
    return {
      sessionId: id,
      openedAt,
      sampling: settings.sampling,
      call: settings.has_tokens ? call : (this.replayer?.asRecorded({ call, placement }) ?? call),
      placement,
      turns: this.tree.turns,
      updates: this.services.updates,
      prefixCache: settings.prefix_cache,
      imageOf: (digest) => this.imageOf(call, digest),
    };
  }

  private imageOf(call: ModelCall, digest: string): Image {
    const image = call.images?.get(digest) ?? this.services.store.images.get(this.session.id, digest);
    if (!image) throw new Error(`the image ${digest} is neither in the call nor in the store`);
    return image;
  }

  private storeTurn({ placed: { call, placement }, startedAt }: PendingReply, result: TurnResult): Turn {
    const { store } = this.services;
    const { session, tree } = this;
    const { maxTokens, overrun, warnings, routes, ...recorded } = result;
    const turn: Turn = {
      index: tree.turns.length,
      ...recorded,
      keys: { echo: afterEcho(placement.keys.history, result.reply), ...placement.keys },
      branch:
        result.branch ?? explainBranch(tree.turns, placement, call, ({ index }) => store.sentCall(session.id, index)),
      label: call.label,
      trainable: call.label !== "auxiliary" || session.settings.train_auxiliary,
      offeredTools: call.tools.length > 0,
      delivery: null,
    };
    const { messages, tools, templateArgs, warnings: ofCall, label: _stored, images: _apart, ...asked } = call;
    const shown = turn.parent === null ? { messages, tools, templateArgs } : { messages: placement.added };
    const record: CallRecord = Object.assign(shown, asked, { maxTokens });
    store.atomically(() => {
      store.addTurn(session.id, turn, record, overrun, { startedAt, endedAt: Date.now() });
      if (routes) store.routes.add(session.id, turn.index, routes);
      for (const { digest } of turn.images?.added ?? []) store.images.add(session.id, this.imageOf(call, digest));
      for (const warning of [
        ...ofCall,
        ...this.overridden(call),
        ...warnings,
        ...unreadCallWarnings(call, result.reply, warnings),
        ...rowPerTurnWarnings(turn, tree.turns),
      ])
        store.countWarning(session.id, warning);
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
  private storeFailure(
    cause: unknown,
    { placement }: PlacedCall,
    { startedAt, sampledTokens }: Pick<PendingReply, "startedAt" | "sampledTokens">,
    result?: TurnResult,
  ): ApiError {
    const { store } = this.services;
    const error =
      cause instanceof ApiError
        ? cause
        : new ApiError("gateway_failed", `the turn could not be recorded: ${messageOf(cause)}`);
    const { message } = error;
    const { id, settings } = this.session;
    const ids = idsOfSession(id, settings.metadata);
    const code = resultOf(error);
    if (isOurFault(code)) log.alarm(`session ${id}: ${message}`, ids);
    try {
      if (isOurFault(code) || code === "cancelled") {
        const [{ history }, parent] = [placement.keys, placement.parent?.index ?? null];
        const failure: Failure = { code, message, history, parent, sampledTokens, nextTurn: this.tree.turns.length };
        store.addFailure(id, failure, { startedAt, endedAt: Date.now() });
      } else {
        store.countWarning(id, refusal(code));
      }
    } catch (storeError) {
      if (result) this.unstored = { placement, result };
      // The session's record cannot show this one, so its code must: the runner's tunnel counts it.
      log.alarm(`session ${id}: the store failed: ${messageOf(storeError)}`, ids);
      return new ApiError("gateway_failed", `${message}; the store failed: ${messageOf(storeError)}`);
    }
    return error;
  }
}
