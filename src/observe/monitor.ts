import { messageOf } from "../../common/errors.js";
import { idsOfSession, log } from "../../common/log.js";
import type { CallReport } from "../../gateway/session/services.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { EpisodeIds } from "../../runner/task/episodes.js";
import type { AttemptResult } from "../../runner/task/outcome.js";
import type { Metrics } from "./metrics.js";

interface Attempts {
  lastAttempt(episodeId: string): { readonly sessionId: string | null } | undefined;
}

/** Takes the calls and attempts of `run` and `serve` to the log and the metrics. */
export class Monitor {
  private attempts: Attempts | undefined;
  private readonly warned = new Set<string>();

  constructor(
    readonly metrics: Metrics | undefined,
    /** The level of an attempt that people need not hear of, though a program that reads the log may. */
    private readonly routineLevel: "debug" | "info",
  ) {}

  watchScheduler(scheduler: Scheduler, attempts: Attempts): void {
    this.attempts = attempts;
    this.metrics?.watchStages(scheduler);
  }

  /** Never throws, since the agent would lose a turn that is already stored. */
  readonly callEnded = (report: CallReport): void => {
    try {
      this.metrics?.callEnded(report);
      if (!log.shows("debug")) return;
      const { session, result, ms, promptTokens, sampledTokens } = report;
      log.write({
        level: "debug",
        event: "call",
        message: `Session ${session.id}: ${result} after ${ms} ms, ${promptTokens} + ${sampledTokens} tokens`,
        fields: {
          ...idsOfSession(session.id, session.settings.metadata),
          result,
          ms,
          prompt_tokens: promptTokens,
          sampled_tokens: sampledTokens,
        },
      });
    } catch (error) {
      log.alarm(`a call could not be counted: ${messageOf(error)}`);
    }
  };

  /** `shown` is the line for people. */
  attemptEnded(episode: EpisodeIds, result: AttemptResult, willRetry: boolean, shown?: string): void {
    const { outcome, reward, detail, stageMs } = result;
    this.metrics?.attemptEnded(result, willRetry);
    const hasFailed = reward === null && outcome !== "cancelled";
    const ending = hasFailed ? noReward(result, willRetry) : `reward ${reward}`;
    log.write({
      level: hasFailed ? "warn" : shown === undefined ? this.routineLevel : "info",
      event: "attempt",
      message: shown ?? `Episode ${episode.id}: ${outcome}, ${ending}`,
      fields: { ...this.idsOf(episode), outcome, reward, detail, will_retry: willRetry, stage_ms: stageMs },
    });
  }

  /** For a server, which has no summary to count them in. */
  logNewWarnings(episode: EpisodeIds, { warnings }: AttemptResult): void {
    for (const { code, detail } of warnings) {
      if (this.warned.has(code)) continue;
      this.warned.add(code);
      const message = `Warning, first in episode ${episode.id}: ${code} (${detail})`;
      log.write({ level: "warn", event: "warning", message, fields: this.idsOf(episode) });
    }
  }

  /** With the session of its latest attempt. */
  private idsOf({ id, groupId, task }: EpisodeIds): Record<string, string> {
    const sessionId = this.attempts?.lastAttempt(id)?.sessionId;
    return { ...(sessionId && { session_id: sessionId }), episode_id: id, group_id: groupId, task_id: task.id };
  }
}

export const noReward = ({ detail }: AttemptResult, willRetry: boolean): string =>
  `${willRetry ? "trying again" : "no reward"}: ${detail}`;
