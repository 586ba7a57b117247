import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher } from "undici";

interface Head {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
}

/** A reply whose chunks wait in a list, with no flow control. Its reader must `close` it. */
export class ChunkedReply implements Dispatcher.DispatchHandler {
  private request: Dispatcher.DispatchController | undefined;
  private begun: Head | undefined;
  private chunks: Buffer[] = [];
  private ending: { readonly error?: unknown } | undefined;
  private wake: (() => void) | undefined;
  private isResting = false;
  private rest: NodeJS.Timeout | undefined;
  private readonly endRest = (): void => {
    this.isResting = false;
    if (this.chunks.length > 0) this.wake?.();
  };
  private readonly onAbort = (): void => this.fail(this.signal?.reason);

  constructor(private readonly signal: AbortSignal | undefined) {
    if (signal?.aborted) this.onAbort();
    signal?.addEventListener("abort", this.onAbort);
  }

  async head(): Promise<Head> {
    while (!this.begun && !this.ending) await this.change();
    if (!this.begun) throw this.ending?.error;
    return this.begun;
  }

  /**
   * The chunks that have come since the last time, or nothing at the end. Those before a failure are still given.
   * It lets `restMs` pass from one time to the next, unless the reply ends first.
   */
  async next(restMs = 0): Promise<Buffer[] | undefined> {
    while ((this.chunks.length === 0 || this.isResting) && !this.ending) await this.change();
    const { chunks, ending } = this;
    this.chunks = [];
    this.isResting = !ending && restMs > 0;
    if (this.isResting) this.rest = this.rest?.refresh() ?? setTimeout(this.endRest, restMs);
    if (chunks.length > 0) return chunks;
    if (ending && "error" in ending) throw ending.error;
    return undefined;
  }

  async whole(): Promise<Buffer> {
    while (!this.ending) await this.change();
    return Buffer.concat((await this.next()) ?? []);
  }

  /** Before the reply's end, it closes the connection. */
  close(): void {
    clearTimeout(this.rest);
    this.signal?.removeEventListener("abort", this.onAbort);
    if (!this.ending) this.fail(new Error("the reply was left unread"));
  }

  onRequestStart(request: Dispatcher.DispatchController): void {
    this.request = request;
    if (this.ending) request.abort(this.ending.error as Error);
  }

  onResponseStart(_request: unknown, status: number, headers: IncomingHttpHeaders): void {
    if (status >= 200) this.begun = { status, headers };
    this.wake?.();
  }

  onResponseData(_request: unknown, chunk: Buffer): void {
    this.chunks.push(chunk);
    if (!this.isResting) this.wake?.();
  }

  onResponseEnd(): void {
    this.ending ??= {};
    this.wake?.();
  }

  onResponseError(_request: unknown, error: unknown): void {
    this.ending ??= { error };
    this.wake?.();
  }

  private fail(error: unknown): void {
    if (this.ending) return;
    this.onResponseError(undefined, error);
    this.request?.abort(error as Error);
  }

  private change(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve;
    });
  }
}
