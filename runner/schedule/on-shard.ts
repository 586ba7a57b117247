import { setMaxListeners } from "node:events";
import type { RewardInfo } from "../../common/api.js";
import { Attempt, type AttemptJob, type EpisodeSettings } from "../attempt/attempt.js";
import type { Seat, Shard } from "../gateways/shard.js";
import type { Shards } from "../gateways/shards.js";
import type { AttemptResult } from "../task/outcome.js";

export interface Played {
  readonly result: AttemptResult;
  readonly shard?: Shard;
  /** It failed through its shard, while another was doing well. */
  readonly isShardsFault?: boolean;
  readonly hadSession?: boolean;
}

function voided(result: AttemptResult, detail: string): AttemptResult {
  const verdict = { outcome: "gateway_failed", reward: null, detail } as const;
  const { warnings, calls, agentResult, logs, stageMs } = result;
  const kept = { warnings, calls, agentResult, logs, stageMs };
  return { ...verdict, ...kept, rewardInfo: verdict, session: null, work: null };
}

/** Its age is counted in the updates that all shards share, since this shard's own count can fall behind later. */
function inSharedCount(result: AttemptResult, missed: number): AttemptResult {
  const { session } = result;
  if (!session || session.oldest_resumes === null) return result;
  return { ...result, session: { ...session, oldest_resumes: session.oldest_resumes + missed } };
}

/** Runs an attempt until it ends or loses its seat. It keeps a reward only if its shard missed no update meanwhile. */
export async function playOnShard(
  shards: Shards,
  seat: Seat,
  job: AttemptJob,
  settings: EpisodeSettings,
): Promise<Played> {
  const { cancel } = settings;
  const lost = seat.lost.signal;
  // Not `AbortSignal.any`, which leaves a trace of each attempt on the run's signal.
  const stop = new AbortController();
  const halt = (): void => stop.abort();
  setMaxListeners(0, stop.signal);
  for (const signal of [cancel, lost]) signal.addEventListener("abort", halt);
  if (lost.aborted) halt();
  const onSession = (sessionId: string): void => {
    seat.hasSession = true;
    job.onSession(sessionId);
  };
  // Before the shard stores the reward, since its store can be exported alone.
  const confirm = async ({ reward, outcome }: RewardInfo): Promise<void> => {
    // A re-grading can give a reward to one whose grader failed.
    if (reward !== null || outcome === "grader_failed") await shards.confirm(seat, cancel);
  };
  try {
    const seated = { ...job, gateway: job.gateway.until(lost, confirm), onSession };
    const ended = await new Attempt(seated, { ...settings, cancel: stop.signal }).run();
    const wasCancelled = ended.outcome === "cancelled" && cancel.aborted;
    const isVoid = lost.aborted && !wasCancelled;
    const result = isVoid ? voided(ended, lost.reason) : inSharedCount(ended, shards.missedBy(seat.shard));
    const failed = result.outcome === "gateway_failed" || result.outcome === "engine_failed";
    if (failed || result.reward !== null) seat.shard.record(seat, failed);
    const isShardsFault = failed && shards.hasHealthyBesides(seat.shard);
    return { result, shard: seat.shard, isShardsFault, hadSession: seat.hasSession };
  } finally {
    cancel.removeEventListener("abort", halt);
    seat.shard.seats.delete(seat);
  }
}
