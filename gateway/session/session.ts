import type { Caller } from "../../common/api.js";
import { messageOf } from "../../common/errors.js";
import { ApiError } from "../../common/http/errors.js";
import { log } from "../../common/log.js";
import { STATE_HEADER } from "../../common/work-state.js";
import { Replayer } from "../replay/replayer.js";
import type { SessionRecord } from "../store/store.js";
import { type HeaderReader, labelOf } from "../tree/labels.js";
import { PromptTooLong } from "../tree/prompt.js";
import { conversationTo, pathTo, TurnTree } from "../tree/tree.js";
import type { CallRecord, Message, ModelCall, Reply, Turn, Warning } from "../turn/types.js";
import { PendingReply, type PlacedCall } from "./pending-reply.js";
import { Recorder } from "./recorder.js";
import type { Services } from "./services.js";

const CALLER_WARNINGS = new Map<Caller, Warning>([
  ["foreign", { code: "foreign_call", detail: "a program other than the agent called the model, and was refused" }],
  ["unknown", { code: "caller_unknown", detail: "the sandbox did not show which program made a call" }],
]);

/** The length of a call's prompt, and the turns whose replies it echoes. */
export interface Measured {
  readonly tokens: number;
  readonly echoed: readonly number[];
}

/** An open session. A call is placed, gets its reply by `join`, `resend`, `replay` or `sample`, and at last leaves it. */
export class Session {
  isClosed = false;
  private readonly tree: TurnTree;
  private readonly recorder: Recorder;
  private readonly replayer: Replayer | undefined;
  private readonly pending = new Set<PendingReply>();

  constructor(
    readonly record: SessionRecord,
    private readonly services: Services,
  ) {
    this.tree = new TurnTree(services.store.turns(record.id), (turn) => this.sentCall(turn));
    this.replayer = Replayer.of(record.id, this.tree, services.store);
    this.recorder = new Recorder(record, this.tree, services, this.replayer);
  }

  get isBusy(): boolean {
    return this.pending.size > 0;
  }

  get lastPromptLength(): number {
    return this.tree.turns.at(-1)?.promptLength ?? 0;
  }

  /** Labels the call and finds its parent. The replies that it echoes have been delivered. */
  place(unlabelled: ModelCall, header: HeaderReader): PlacedCall {
    this.replayer?.requireSound();
    const { call, placement } = this.placed(this.labelled(unlabelled, header));
    for (const turn of placement.echoed) this.markDelivered(turn);
    const isRetry = Number(header("x-stainless-retry-count")) > 0;
    return { call, placement, idempotencyKey: header("idempotency-key") ?? null, isRetry };
  }

  /** Does the long part of `replay` on another thread. Gives nothing if there is none. */
  compareAhead(placed: PlacedCall): Promise<void> | undefined {
    return this.replayer?.compareAhead(placed)?.then(() => this.replayer?.requireSound());
  }

  /** An equal call's reply that is under way, if nobody waits for it or this call is its retry. */
  join(placed: PlacedCall): PendingReply | undefined {
    const equal = [...this.pending].filter(
      (each) => each.answers(placed) && !each.signal.aborted && (each.turn?.delivery ?? null) === null,
    );
    const reply = equal.find(({ waiters }) => waiters === 0) ?? equal.find((each) => each.isRetriedBy(placed));
    if (!reply) return undefined;
    clearTimeout(reply.abandonTimer);
    reply.waiters++;
    return reply;
  }

  /** An equal call's reply that was stored and never delivered. */
  resend(placed: PlacedCall): PendingReply | undefined {
    const taken = new Set(Array.from(this.pending, ({ turn }) => turn));
    const turn = this.tree.turns.findLast(
      (each) => each.delivery === null && each.keys.request === placed.placement.keys.request && !taken.has(each),
    );
    return turn && this.storedReply(placed, turn);
  }

  /** The reply that this call got in the session's recording. */
  replay(placed: PlacedCall): PendingReply | undefined {
    const replayed = this.recorder.replay(placed);
    return replayed && this.storedReply(placed, replayed.turn, replayed.waitMs);
  }

  /** A new reply. It is sampled and stored in the background, whether or not anyone still waits for it. */
  sample(placed: PlacedCall): PendingReply {
    const reply = this.newReply(placed);
    void this.recorder.record(reply).then(() => {
      if (reply.turn) return this.release(reply);
      this.forget(reply);
      for (const other of this.pending) other.hasEqualCallFailed ||= other.answers(placed);
    });
    return reply;
  }

  /** The turn as the agent is to get it. In a replay, it throws for a reply that uses a name from another sandbox. */
  forAgent(turn: Turn): Turn {
    return this.replayer?.forAgent(turn) ?? turn;
  }

  /** Once for each request, when its connection is done with. `delivered` means that the whole reply was written. */
  leave(reply: PendingReply, delivered: boolean): void {
    reply.waiters--;
    this.release(reply);
    try {
      if (delivered && reply.turn) this.markDelivered(reply.turn);
    } catch (error) {
      log.alarm(
        `a delivery could not be stored, so the turn is trained only if it is echoed or confirmed: ${messageOf(error)}`,
      );
    }
  }

  /** A kill or a full disk can come between a reply's last byte and the note of it, and a last reply is never echoed. */
  confirm(replyIds: ReadonlySet<string>): void {
    const turns = this.tree.turns.filter(({ reply }) => replyIds.has(reply.id));
    if (turns.length < replyIds.size)
      throw new ApiError("conflict", `this session's store lacks ${replyIds.size - turns.length} of those replies`);
    for (const turn of turns) this.markDelivered(turn);
  }

  /** Cancels what is running. When this resolves, the session's record no longer changes. */
  async close(reason: ApiError): Promise<void> {
    this.isClosed = true;
    const replies = [...this.pending];
    for (const reply of replies) reply.cancel(reason);
    await Promise.all(replies.map((reply) => reply.ended()));
  }

  /** The length of the prompt that this call would get. Nothing is recorded. */
  count(asked: ModelCall): Promise<number> {
    const { call, placement } = this.placed(asked);
    return this.recorder.measure(call, placement);
  }

  /** What `place` and `sample` would find, or null if the call may get a stored reply. Nothing is recorded. */
  async measure(unlabelled: ModelCall, header: HeaderReader): Promise<Measured | null> {
    const { call, placement } = this.placed(this.labelled(unlabelled, header));
    if (this.replayer || this.tree.turns.some(({ keys }) => keys.request === placement.keys.request)) return null;
    const echoed = Array.from(placement.echoed, ({ index }) => index);
    return { tokens: await this.recorder.measure(call, placement), echoed };
  }

  /** Records what `place` and `sample` would for a call that is too long, and gives the error for the agent. */
  refuseMeasured({ tokens, echoed }: Measured, startedAt: number): ApiError {
    for (const index of echoed) this.markDelivered(this.tree.turns[index] as Turn);
    return this.recorder.refuse(new PromptTooLong(tokens, this.services.policy.info.context_length), startedAt);
  }

  recall(replyId: string): Message[] | undefined {
    const { turns } = this.tree;
    const leaf = turns.find(({ reply }) => reply.id === replyId);
    return leaf && conversationTo(turns, leaf, (turn) => this.sentCall(turn));
  }

  /** What the call that got this reply asked for. */
  callOf(replyId: string): CallRecord | undefined {
    const turn = this.tree.turns.find(({ reply }) => reply.id === replyId);
    return turn && this.sentCall(turn);
  }

  /** By their ids. */
  replies(): Map<string, Reply> {
    return new Map(this.tree.turns.map(({ reply }) => [reply.id, reply]));
  }

  pathTo(turn: Turn): Turn[] {
    return pathTo(this.tree.turns, turn);
  }

  /** Counts a call that its dialect refused. */
  refused({ code, message }: ApiError): void {
    this.services.store.countWarning(this.record.id, { code, detail: message.slice(0, 100) });
  }

  /** Throws for a call that is not the agent's. */
  checkCaller(caller: string | undefined): void {
    const warning = CALLER_WARNINGS.get(caller as Caller);
    if (warning) this.services.store.countWarning(this.record.id, warning);
    if (caller === "foreign") throw new ApiError("unauthorized", "the call is not the agent's");
  }

  private labelled(call: ModelCall, header: HeaderReader): ModelCall {
    return { workState: header(STATE_HEADER), ...call, label: labelOf(this.record.settings.call_rules, call, header) };
  }

  private placed(asked: ModelCall): Pick<PlacedCall, "call" | "placement"> {
    const call = this.services.policy.adapt?.(asked) ?? asked;
    const placement = this.tree.place(call);
    const { messages, warnings } = placement;
    return { call: { ...call, messages, warnings: call.warnings.concat(warnings) }, placement };
  }

  private sentCall({ index }: Turn): CallRecord {
    return this.services.store.sentCall(this.record.id, index);
  }

  private storedReply(placed: PlacedCall, turn: Turn, waitMs = 0): PendingReply {
    const reply = this.newReply(placed);
    reply.waitMs = waitMs;
    reply.writeWhole(turn);
    reply.end(turn);
    return reply;
  }

  private newReply(placed: PlacedCall): PendingReply {
    const reply = new PendingReply(placed, this.services.updates.weights.pausedMs);
    this.pending.add(reply);
    return reply;
  }

  /** With nobody waiting, a reply that has ended is left to the tree, and a running one gets time for a retry to come. */
  private release(reply: PendingReply): void {
    if (reply.waiters > 0 || this.isClosed) return;
    if (reply.hasEnded) {
      this.forget(reply);
    } else {
      this.recorder.clientLeft(reply, this.pending);
      const abandon = (): void => reply.cancel(new ApiError("session_closed", "the agent stopped waiting"));
      reply.abandonTimer = setTimeout(abandon, this.services.reattachMs).unref();
    }
  }

  private forget(reply: PendingReply): void {
    clearTimeout(reply.abandonTimer);
    this.pending.delete(reply);
  }

  private markDelivered(turn: Turn): void {
    if (turn.delivery !== null || this.isClosed) return;
    const delivery = this.tree.turns.reduce((count, each) => count + Number(each.delivery !== null), 0);
    this.services.store.setDelivery(this.record.id, turn.index, delivery);
    turn.delivery = delivery;
  }
}
