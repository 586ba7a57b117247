import type { Version, WeightsStatus } from "../../common/api.js";
import { randomId } from "../../common/digest.js";
import { EngineAborted } from "../engines/engine.js";
import type { WeightsState } from "../turn/tokens.js";

export interface WeightsStore {
  weights(): WeightsState | undefined;
  setWeights(state: WeightsState): void;
  sync(): Promise<void>;
}

/** Which weights the engines hold, and the gate that keeps generations away from an update. */
export class Weights {
  private current: WeightsState;
  private readonly running = new Map<AbortController, Promise<unknown>>();
  private readonly waiting = new Set<() => void>();

  private pausedSince = performance.now();
  private pausedBeforeMs = 0;

  constructor(
    private readonly store: WeightsStore,
    fingerprint: string,
  ) {
    const stored = store.weights() ?? { paused: false, version: null, resumes: 0, salt: null, fingerprint };
    // Even before any update here, the engine can hold prefixes from another run's weights.
    this.current = { ...stored, salt: stored.salt ?? randomId() };
    if (this.current.fingerprint !== fingerprint) this.change({ ...this.next(null), fingerprint });
  }

  /** A clock that runs only during pauses. */
  get pausedMs(): number {
    return this.pausedBeforeMs + (this.current.paused ? performance.now() - this.pausedSince : 0);
  }

  get status(): WeightsStatus {
    const { paused, version, resumes } = this.current;
    return { paused, version, resumes };
  }

  /** The status, once a power cut could no longer bring an old version back to label new weights. */
  async syncedStatus(): Promise<WeightsStatus> {
    const { status } = this;
    await this.store.sync();
    return status;
  }

  /** Resolves once no generation is running. */
  async pause(): Promise<void> {
    this.change({ ...this.current, paused: true });
    for (const controller of this.running.keys()) controller.abort(new EngineAborted("the weights are paused"));
    await Promise.allSettled(this.running.values());
  }

  /** The same version again, with no pause between, is a repeated call and changes nothing. */
  resume(version: Version): void {
    if (!this.current.paused && this.current.version === version) return;
    this.change({ ...this.next(version), paused: false });
    for (const wake of this.waiting) wake();
  }

  /** Waits out any pause, and runs the work. Its signal fires with `cancel`, and at the next pause. */
  async runUnpaused<T>(
    cancel: AbortSignal,
    work: (state: WeightsState, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    while (this.current.paused && !cancel.aborted) await this.nextResumeOr(cancel);
    cancel.throwIfAborted();
    const controller = new AbortController();
    const forward = (): void => controller.abort(cancel.reason);
    cancel.addEventListener("abort", forward);
    try {
      const result = work(this.current, controller.signal);
      this.running.set(controller, result);
      return await result;
    } finally {
      this.running.delete(controller);
      cancel.removeEventListener("abort", forward);
    }
  }

  /** A pause can last for hours, so a cancelled call must leave nothing here that holds its request. */
  private nextResumeOr(cancel: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        this.waiting.delete(wake);
        cancel.removeEventListener("abort", wake);
        resolve();
      };
      this.waiting.add(wake);
      cancel.addEventListener("abort", wake);
    });
  }

  private next(version: Version | null): WeightsState {
    return { ...this.current, version, resumes: this.current.resumes + 1, salt: randomId() };
  }

  /** Stored first, so that what a trainer was told still holds after a restart. */
  private change(state: WeightsState): void {
    this.store.setWeights(state);
    [this.pausedBeforeMs, this.pausedSince] = [this.pausedMs, performance.now()];
    this.current = state;
  }
}
