import type { ReplyStart, TextDelta, Turn } from "./types.js";

/**
 * One reply as it is made. A policy writes it, and each request that waits for it reads it from the beginning.
 * A reader's wait rejects when its `leave` fires, and the reply goes on without it.
 */
export class ReplyStream {
  readonly startedAt = Date.now();
  start: ReplyStart | null = null;
  sampledTokens = 0;
  /** When the model last gave a sign of life. */
  heardAt = 0;
  /** Since then, the engine has said that it has no room for the call. */
  isEngineBusy = false;
  /** The engine has been asked about its images, which comes before its start. */
  isExpandingImages = false;
  /** Set once it is stored. */
  turn: Turn | null = null;
  private error: Error | null = null;
  private readonly deltas: TextDelta[] = [];
  /** The most of them that a reader has taken. */
  private taken = 0;
  /** How to resume each reader, and what it waits for. */
  private readonly sleepers = new Map<() => void, () => boolean>();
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
    this.wake();
  }

  /** Text that no reader has taken yet is joined. */
  write(delta: TextDelta): void {
    const { deltas } = this;
    const last = deltas.length > this.taken ? deltas[deltas.length - 1] : undefined;
    if (last?.type === delta.type) {
      deltas[deltas.length - 1] = { type: delta.type, text: last.text + delta.text };
      return;
    }
    deltas.push(delta);
    this.wake();
  }

  noteProgress(tokens: number): void {
    this.heardAt = Date.now();
    this.sampledTokens += tokens;
    this.isEngineBusy = false;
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

  /** Rejects if the call is refused. */
  async begun(leave: AbortSignal): Promise<ReplyStart> {
    await this.until(() => this.start !== null, leave);
    if (!this.start) throw this.error;
    return this.start;
  }

  /** Gives what has been written since the last time, until the reply ends. */
  async *text(leave: AbortSignal): AsyncGenerator<TextDelta[]> {
    for (let at = 0; at < this.deltas.length || !this.hasEnded; ) {
      await this.until(() => at < this.deltas.length, leave);
      const fresh = this.deltas.slice(at);
      at = this.deltas.length;
      this.taken = at;
      yield fresh;
    }
  }

  /** Rejects if the reply gives no turn. */
  async stored(leave: AbortSignal): Promise<Turn> {
    await this.ended(leave);
    if (!this.turn) throw this.error;
    return this.turn;
  }

  ended(leave?: AbortSignal): Promise<void> {
    return this.until(() => false, leave);
  }

  /** The reply's end ends every wait. */
  private async until(isReady: () => boolean, leave: AbortSignal | undefined): Promise<void> {
    const isOver = (): boolean => isReady() || this.hasEnded || leave?.aborted === true;
    leave?.addEventListener("abort", this.wake);
    if (!isOver()) await new Promise<void>((resume) => this.sleepers.set(resume, isOver));
    leave?.throwIfAborted();
  }

  private readonly wake = (): void => {
    for (const [resume, isOver] of this.sleepers) if (isOver() && this.sleepers.delete(resume)) resume();
  };
}
