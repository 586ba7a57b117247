import { setMaxListeners } from "node:events";
import type { EpisodeSettings } from "../attempt/attempt.js";
import type { Ledger } from "../ledger/ledger.js";
import type { Episode } from "../task/episodes.js";
import { EpisodeRunner, type Pipeline, type Turn } from "./pipeline.js";

/** Once `draining` has fired, it begins no attempt, and lets those under way end. */
export class DrainingRunner {
  private readonly live = new Map<Episode, AbortController>();
  private readonly runner: EpisodeRunner;

  constructor(
    pipeline: Pipeline,
    private readonly draining: AbortSignal,
  ) {
    this.runner = new EpisodeRunner({
      ...pipeline,
      onAttempt: (episode, result, willRetry) => {
        if (draining.aborted) this.live.get(episode)?.abort();
        pipeline.onAttempt(episode, result, willRetry && !draining.aborted);
      },
    });
    draining.addEventListener("abort", () => this.dropWaiting(pipeline.ledger));
  }

  async run(episode: Episode, settings: EpisodeSettings, turn: Turn = {}): Promise<void> {
    const { cancel } = settings;
    if (this.draining.aborted || cancel.aborted) return;
    const own = new AbortController();
    const forward = (): void => own.abort(cancel.reason);
    setMaxListeners(0, own.signal);
    cancel.addEventListener("abort", forward);
    this.live.set(episode, own);
    try {
      await this.runner.run(episode, { ...settings, cancel: own.signal }, turn);
    } finally {
      this.live.delete(episode);
      cancel.removeEventListener("abort", forward);
    }
  }

  private dropWaiting(ledger: Ledger): void {
    for (const [{ id }, own] of this.live) {
      const isUnderWay = ledger.lastAttempt(id)?.outcome === null;
      if (!isUnderWay) own.abort();
    }
  }
}
