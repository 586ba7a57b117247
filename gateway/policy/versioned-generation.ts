import { setTimeout as sleep } from "node:timers/promises";
import type { Version } from "../../common/api.js";
import {
  type Engine,
  EngineAborted,
  EngineBusy,
  type EngineRequest,
  type EngineSink,
  EngineUnavailable,
} from "../engines/engine.js";
import { Handover } from "../engines/handover.js";
import type { VersionRun, WeightsState } from "../turn/tokens.js";
import type { FinishReason } from "../turn/types.js";
import type { Weights } from "./weights.js";

export interface UpdateRules {
  readonly weights: Weights;
  /** After an abort that no pause of ours explains, the engine has this long to give another token. */
  readonly abortPatienceMs: number;
}

/** One request to the engine. */
interface Stretch {
  readonly began: WeightsState;
  /** A resume came while it ran, so nobody knows where the weights changed. */
  spansResume: boolean;
  readonly batches: { tokens: number; reported: Version | null | undefined }[];
}

/** Since the last token or pause: how often the engine has been asked again, and when it first gave each answer. */
interface Hold {
  tries: number;
  abortedAt?: number;
  busyAt?: number;
}

const FIRST_RETRY_MS = 20;
const LONGEST_RETRY_MS = 2000;

/** One generation, carried across pauses, aborts and full queues. It notes which weights sampled each token. */
export class VersionedGeneration implements Pick<Engine, "generate"> {
  private readonly stretches: Stretch[] = [];

  constructor(
    private readonly engine: Engine,
    private readonly rules: UpdateRules,
    private readonly salted: boolean,
    private readonly onBusy: () => void,
  ) {}

  async generate(request: EngineRequest, sink: EngineSink, cancel: AbortSignal): Promise<FinishReason> {
    const handover = new Handover(request, {
      onPrompt: (digest) => sink.onPrompt(digest),
      onTokens: (ids, logprobs, reported) => {
        if (ids.length > 0) this.stretches.at(-1)?.batches.push({ tokens: ids.length, reported });
        sink.onTokens(ids, logprobs);
      },
    });
    let held: Hold | null = null;
    for (;;) {
      try {
        const reason = await this.rules.weights.whileSteady(cancel, (state, signal) =>
          this.runStretch(handover, state, signal, cancel),
        );
        cancel.throwIfAborted();
        if (reason) return reason;
        held = null;
      } catch (error) {
        // An engine that has aborted or paused can be out of reach while it loads its weights.
        if (!(error instanceof (held ? EngineUnavailable : EngineAborted))) throw error;
        if (handover.finishReason) return handover.finishReason;
        if (!held || this.stretches.at(-1)?.batches.length) held = { tries: 0 };
        if (!this.hasPatience(held, error)) throw error;
        if (error instanceof EngineBusy) this.onBusy();
        // Uneven, so that the calls which a full queue refused together do not come back together.
        const restMs = Math.min(FIRST_RETRY_MS * 2 ** held.tries++, LONGEST_RETRY_MS) * (1 - Math.random() / 2);
        const { weights } = this.rules;
        const pausedBeforeMs = weights.pausedMs;
        await sleep(restMs, null, { signal: cancel });
        if (weights.status.paused || weights.pausedMs > pausedBeforeMs) held = null;
      }
    }
  }

  /** The versions of the first `length` tokens. Any later ones arrived after the reply had been ended. */
  runs(length: number): VersionRun[] {
    const runs: VersionRun[] = [];
    let left = length;
    for (const { began, spansResume, batches } of this.stretches)
      for (const { tokens: arrived, reported } of batches) {
        const version = reported !== undefined ? reported : spansResume ? null : began.version;
        const last = runs.at(-1);
        const joins = last?.version === version && last.resumes === began.resumes;
        const tokens = Math.min(arrived, left);
        left -= tokens;
        if (joins) runs[runs.length - 1] = { ...last, tokens: last.tokens + tokens };
        else if (tokens > 0) runs.push({ tokens, version, resumes: began.resumes });
      }
    return runs;
  }

  private hasPatience(held: Hold, error: unknown): boolean {
    const now = performance.now();
    if (error instanceof EngineBusy) {
      held.busyAt ??= now;
      return now - held.busyAt < (this.engine.timeoutMs ?? 0);
    }
    held.abortedAt ??= now;
    return now - held.abortedAt < this.rules.abortPatienceMs;
  }

  /** Gives null when it was interrupted with more to come. */
  private async runStretch(
    handover: Handover,
    began: WeightsState,
    signal: AbortSignal,
    cancel: AbortSignal,
  ): Promise<FinishReason | null> {
    const stretch: Stretch = { began, spansResume: false, batches: [] };
    this.stretches.push(stretch);
    try {
      const changes = { cacheSalt: this.salted ? began.salt : null, interrupt: signal };
      return await handover.continueOn(this.engine, this.engine.repliesWhole ? cancel : signal, changes);
    } catch (error) {
      if (signal.aborted && error instanceof EngineUnavailable) return handover.finishReason;
      throw error;
    } finally {
      stretch.spansResume = this.rules.weights.status.resumes !== began.resumes;
    }
  }
}
