import { EngineUnavailable } from "./engine.js";

/** A timeout that only progress puts off. A socket's own would be put off by any keep-alive. */
export class Silence {
  private readonly controller = new AbortController();
  private readonly timer: NodeJS.Timeout;
  private readonly forward = (): void => this.controller.abort(this.cancel?.reason);

  constructor(
    timeoutMs: number,
    awaited: "token" | "answer",
    private readonly cancel: AbortSignal | undefined,
  ) {
    const expire = (): void =>
      this.controller.abort(new EngineUnavailable(`timeout: it sent no ${awaited} for ${timeoutMs / 1000} s`));
    this.timer = setTimeout(expire, timeoutMs).unref();
    if (cancel?.aborted) this.forward();
    cancel?.addEventListener("abort", this.forward);
  }

  /** Fires at the timeout, and with `cancel`. */
  get signal(): AbortSignal {
    return this.controller.signal;
  }

  heard(): void {
    this.timer.refresh();
  }

  end(): void {
    clearTimeout(this.timer);
    this.cancel?.removeEventListener("abort", this.forward);
  }
}
