import { orAborted } from "../../common/async.js";

/** Work that runs once for all who ask for it meanwhile. */
export class SharedWork {
  private running: Promise<void> | null = null;

  /** Starts the work, unless it is running. The signal ends only this caller's wait. */
  join(work: () => Promise<void>, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    this.running ??= work().finally(() => {
      this.running = null;
    });
    return orAborted(this.running, signal);
  }
}
