/** Work that runs once for all who ask for it meanwhile. */
export class SharedWork {
  private running: Promise<void> | null = null;

  /** Starts the work, unless it is running. The signal ends only this caller's wait. */
  join(work: () => Promise<void>, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    this.running ??= work().finally(() => {
      this.running = null;
    });
    const { running } = this;
    return new Promise((resolve, reject) => {
      const leave = (): void => reject(signal.reason);
      signal.addEventListener("abort", leave);
      running.then(resolve, reject).finally(() => signal.removeEventListener("abort", leave));
    });
  }
}
