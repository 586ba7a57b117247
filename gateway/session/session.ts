import type { Caller } from "../../common/api.js";
import { ApiError } from "../../common/http/errors.js";
import { type TokenFields, tokenFields } from "../dialects/token-fields.js";
import type { SessionRecord } from "../store/store.js";
import { type HeaderReader, labelOf } from "../tree/labels.js";
import { conversationTo, pathTo, TurnTree } from "../tree/tree.js";
import type { Message, ModelCall, Turn, Warning } from "../turn/types.js";
import { Generation, type Listener } from "./generation.js";
import { Recorder, type Services } from "./recorder.js";

/** What a client says about being a retry. An equal body alone does not make it one. */
interface RetryHint {
  readonly idempotencyKey: string | null;
  readonly isRetry: boolean;
}

const retryHint = (header: HeaderReader): RetryHint => ({
  idempotencyKey: header("idempotency-key") ?? null,
  isRetry: Number(header("x-stainless-retry-count")) > 0,
});

const CALLER_WARNINGS = new Map<Caller, Warning>([
  ["foreign", { code: "foreign_call", detail: "a program other than the agent called the model, and was refused" }],
  ["unknown", { code: "caller_unknown", detail: "the sandbox did not show which program made a call" }],
]);

type CallKeys = Generation["keys"];

/** One request's hold on a reply. */
export interface Exchange {
  readonly turn: Promise<Turn>;
  /** Call it once, when the connection is done with. `delivered` means that the whole reply was written. */
  end(delivered: boolean): void;
}

/** An open session. It decides which reply a request gets: one under way, one never delivered, or a new one. */
export class Session {
  isClosed = false;
  private readonly tree: TurnTree;
  private readonly recorder: Recorder;
  /** Generations that are running, or whose reply is still being written. */
  private readonly live = new Set<Generation>();
  private readonly beingWritten = new Map<Generation, Turn>();
  private readonly abandonTimers = new Map<Generation, NodeJS.Timeout>();

  constructor(
    readonly record: SessionRecord,
    private readonly services: Services,
  ) {
    this.tree = new TurnTree(services.store.turns(record.id));
    this.recorder = new Recorder(record, this.tree, services);
  }

  get isBusy(): boolean {
    return this.live.size > 0;
  }

  recall(replyId: string): Message[] | undefined {
    const { turns } = this.tree;
    const leaf = turns.find(({ reply }) => reply.id === replyId);
    return leaf && conversationTo(turns, leaf, ({ index }) => this.services.store.call(this.record.id, index));
  }

  /** For a session that asked for them. */
  tokenFields(turn: Turn): TokenFields | undefined {
    return this.record.settings.token_fields ? tokenFields(pathTo(this.tree.turns, turn), turn) : undefined;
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

  /** The length of the prompt that this call would get. Nothing is recorded. */
  count(call: ModelCall): Promise<number> {
    return this.recorder.measure(call, this.tree.place(call));
  }

  call(unlabelled: ModelCall, header: HeaderReader, listener: Listener): Exchange {
    const call = { ...unlabelled, label: labelOf(this.record.settings.call_rules, unlabelled, header) };
    const hint = retryHint(header);
    const placement = this.tree.place(call);
    for (const turn of placement.echoed) this.markDelivered(turn);

    const keys = { parent: placement.parent?.index ?? null, ...placement.keys };
    const generation =
      this.joinable(keys, hint) ??
      this.replay(keys, hint) ??
      this.start(keys, hint, (own) => this.recorder.record(call, placement, own));
    clearTimeout(this.abandonTimers.get(generation));
    generation.attach(listener);

    return {
      turn: generation.turn,
      end: (delivered) => {
        const turn = this.beingWritten.get(generation);
        generation.detach(listener);
        this.release(generation);
        if (delivered && turn) this.markDelivered(turn);
      },
    };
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
    const generations = [...this.live];
    for (const generation of generations) generation.cancel(reason);
    await Promise.allSettled(generations.map((generation) => generation.turn));
  }

  private joinable({ request }: CallKeys, { idempotencyKey, isRetry }: RetryHint): Generation | undefined {
    const equal = [...this.live].filter(
      (each) =>
        each.keys.request === request &&
        !each.signal.aborted &&
        (this.beingWritten.get(each)?.delivery ?? null) === null,
    );
    const isOriginal = (each: Generation): boolean =>
      each.idempotencyKey === idempotencyKey && (idempotencyKey !== null || (isRetry && !each.hasFailedTwin));
    return equal.find((each) => each.unattended) ?? equal.find(isOriginal);
  }

  private replay(keys: CallKeys, hint: RetryHint): Generation | undefined {
    const taken = new Set(this.beingWritten.values());
    const turn = this.tree.turns.findLast(
      (each) => each.delivery === null && each.keys.request === keys.request && !taken.has(each),
    );
    if (!turn) return undefined;
    const generation = this.start(keys, hint, async (own) => {
      own.accept({ id: turn.reply.id, promptLength: turn.promptLength });
      if (turn.reply.reasoning) own.emit({ type: "reasoning", text: turn.reply.reasoning });
      if (turn.reply.content) own.emit({ type: "text", text: turn.reply.content });
      return turn;
    });
    this.beingWritten.set(generation, turn);
    return generation;
  }

  private start(keys: CallKeys, hint: RetryHint, produce: (generation: Generation) => Promise<Turn>): Generation {
    const generation = new Generation(keys, hint.idempotencyKey, this.services.updates.weights.pausedMs, produce);
    this.live.add(generation);
    generation.turn.then(
      (turn) => {
        this.beingWritten.set(generation, turn);
        this.release(generation);
      },
      () => {
        this.forget(generation);
        for (const other of this.live) other.hasFailedTwin ||= other.keys.request === keys.request;
      },
    );
    return generation;
  }

  /** With nobody waiting, a finished generation is left to the tree, and a running one gets time for a retry to come. */
  private release(generation: Generation): void {
    if (!generation.unattended || this.isClosed) return;
    if (generation.settled) {
      this.forget(generation);
    } else {
      this.recorder.clientLeft(generation);
      const abandon = (): void => generation.cancel(new ApiError("session_closed", "the agent stopped waiting"));
      this.abandonTimers.set(generation, setTimeout(abandon, this.services.reattachMs).unref());
    }
  }

  private forget(generation: Generation): void {
    clearTimeout(this.abandonTimers.get(generation));
    this.abandonTimers.delete(generation);
    this.beingWritten.delete(generation);
    this.live.delete(generation);
  }

  private markDelivered(turn: Turn): void {
    if (turn.delivery !== null || this.isClosed) return;
    const delivery = this.tree.turns.reduce((count, each) => count + Number(each.delivery !== null), 0);
    this.services.store.setDelivery(this.record.id, turn.index, delivery);
    turn.delivery = delivery;
  }
}
