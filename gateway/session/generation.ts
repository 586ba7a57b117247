import type { ReplyStart, TextDelta, Turn, TurnKeys } from "../turn/types.js";

export interface Listener {
  /** Called once the prompt is known to fit, so no refusal can follow. */
  onAccepted(start: ReplyStart): void;
  onDelta(delta: TextDelta): void;
}

/** One reply in the making. It outlives the request that started it, so that a retry can take it over. */
export class Generation {
  readonly turn: Promise<Turn>;
  readonly startedAt = Date.now();
  /** An equal request has failed meanwhile, so a retry belongs to that one. */
  hasFailedTwin = false;
  sampledTokens = 0;
  /** The engine has turned it away since its last token. */
  isTurnedAway = false;
  /** Set once the call is accepted. */
  start: ReplyStart | null = null;
  settled = false;
  private readonly deltas: TextDelta[] = [];
  private readonly listeners = new Set<Listener>();
  private readonly controller = new AbortController();

  constructor(
    readonly keys: Pick<TurnKeys, "request" | "history"> & Pick<Turn, "parent">,
    readonly idempotencyKey: string | null,
    /** The pause clock's reading at its start. */
    readonly pausedBeforeMs: number,
    produce: (generation: Generation) => Promise<Turn>,
  ) {
    this.turn = produce(this).finally(() => {
      this.settled = true;
    });
  }

  get signal(): AbortSignal {
    return this.controller.signal;
  }

  get unattended(): boolean {
    return this.listeners.size === 0;
  }

  accept(start: ReplyStart): void {
    this.start = start;
    for (const listener of this.listeners) listener.onAccepted(start);
  }

  emit(delta: TextDelta): void {
    this.deltas.push(delta);
    for (const listener of this.listeners) listener.onDelta(delta);
  }

  /** A late listener first hears all that it missed. */
  attach(listener: Listener): void {
    this.listeners.add(listener);
    if (this.start) listener.onAccepted(this.start);
    for (const delta of this.deltas) listener.onDelta(delta);
  }

  detach(listener: Listener): void {
    this.listeners.delete(listener);
  }

  cancel(reason: Error): void {
    this.controller.abort(reason);
  }
}
