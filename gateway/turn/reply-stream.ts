import type { ReplyStart, TextDelta, Turn } from "./types.js";

export type ReplyEvent = ({ readonly type: "start" } & ReplyStart) | TextDelta;

/** One reply as it is made. A policy writes it, and each request that waits for it reads it from the beginning. */
export class ReplyStream {
  readonly startedAt = Date.now();
  start: ReplyStart | null = null;
  sampledTokens = 0;
  /** When the model last gave a sign of life. */
  heardAt = 0;
  /** Since then, the engine has said that it has no room for the call. */
  isTurnedAway = false;
  /** Set once it is stored. */
  turn: Turn | null = null;
  private error: Error | null = null;
  private readonly events: ReplyEvent[] = [];
  private readonly sleepers: (() => void)[] = [];
  private readonly controller = new AbortController();

  /** Fires when it is cancelled. */
  get signal(): AbortSignal {
    return this.controller.signal;
  }

  get hasEnded(): boolean {
    return this.turn !== null || this.error !== null;
  }

  /** Call it once no refusal can follow. */
  begin(start: ReplyStart): void {
    this.start = start;
    this.write({ type: "start", ...start });
  }

  write(event: ReplyEvent): void {
    this.events.push(event);
    this.wake();
  }

  noteProgress(tokens: number): void {
    this.heardAt = Date.now();
    this.sampledTokens += tokens;
    this.isTurnedAway = false;
  }

  end(turn: Turn): void {
    this.turn = turn;
    this.wake();
  }

  fail(error: Error): void {
    this.error = error;
    this.wake();
  }

  cancel(reason: Error): void {
    this.controller.abort(reason);
  }

  /** Gives what has been written since the last time, until the reply ends. Throws when `leave` fires. */
  async *read(leave: AbortSignal): AsyncGenerator<ReplyEvent[]> {
    leave.addEventListener("abort", () => this.wake());
    for (let at = 0; at < this.events.length || !this.hasEnded; ) {
      if (at === this.events.length && !leave.aborted) await this.change();
      leave.throwIfAborted();
      const fresh = this.events.slice(at);
      at += fresh.length;
      yield fresh;
    }
  }

  /** Rejects with the reason if the reply gave no turn. */
  async stored(): Promise<Turn> {
    await this.ended();
    if (!this.turn) throw this.error;
    return this.turn;
  }

  async ended(): Promise<void> {
    while (!this.hasEnded) await this.change();
  }

  private change(): Promise<void> {
    return new Promise((resolve) => this.sleepers.push(resolve));
  }

  private wake(): void {
    while (this.sleepers.length > 0) this.sleepers.shift()?.();
  }
}
