// What a session amounts to, read from the store alone, so that the gateway and `export` cannot disagree.
import { rewardOf, type SessionResult, type SessionStatus } from "../../common/api.js";
import { buildRow, oldestResumes } from "../tree/rows.js";
import type { SessionRecord, SessionStore, Timing } from "./store.js";
import { chainsOf, conversationOf } from "./transcripts.js";

/** Concurrent calls count once. */
export function coveredMs(timings: readonly Timing[]): number {
  let total = 0;
  let reached = 0;
  for (const { startedAt, endedAt } of timings) {
    total += Math.max(0, endedAt - Math.max(startedAt, reached));
    reached = Math.max(reached, endedAt);
  }
  return total;
}

export function sessionStatus(
  store: SessionStore,
  { id, settings, rewardInfo, finalized }: SessionRecord,
): SessionStatus {
  return {
    session_id: id,
    state: finalized ? "finalized" : "open",
    has_tokens: settings.has_tokens,
    sampling: settings.sampling,
    limits: settings.limits,
    metadata: settings.metadata,
    reward: rewardOf(rewardInfo),
    calls: store.callsByLabel(id),
    usage: store.usage(id),
    warnings: store.warnings(id),
    faults: store.faults(id),
    waiting_ms: coveredMs(store.timings(id)),
  };
}

export function sessionResult(store: SessionStore, session: SessionRecord): SessionResult {
  const { id, settings, rewardInfo } = session;
  const { sampling, logprobs_mode, special_tokens, prefix_cache = "unknown", has_tokens } = settings;
  const chains = chainsOf(store, session);
  return {
    session_id: id,
    reward: rewardOf(rewardInfo),
    reward_info: rewardInfo,
    has_tokens,
    trajectories: has_tokens
      ? chains.map((chain) => buildRow(chain, { sampling, logprobs_mode, special_tokens, prefix_cache }))
      : [],
    ...((!has_tokens || settings.with_conversations) && {
      conversations: chains.map((chain) => conversationOf(store, id, chain)),
    }),
    excluded: store.exclusions(id),
    oldest_resumes: has_tokens ? oldestResumes(chains) : null,
    faults: store.faults(id),
  };
}
