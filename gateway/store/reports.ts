// What a session amounts to, read from the store alone, so that the gateway and `export` cannot disagree.
import { type SessionResult, type SessionStatus, standingReward } from "../../common/api.js";
import { buildRow, oldestResumes } from "../tree/rows.js";
import { countsAsReply } from "../turn/types.js";
import type { SessionRecord, SessionStore } from "./store.js";
import { conversationOf, trainedChains } from "./transcripts.js";
import type { Timing } from "./turn-row.js";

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
  const faults = store.faults(id);
  return {
    session_id: id,
    state: finalized ? "finalized" : "open",
    has_tokens: settings.has_tokens,
    sampling: settings.sampling,
    limits: settings.limits,
    metadata: settings.metadata,
    reward: standingReward(rewardInfo, faults),
    calls: store.callsByLabel(id),
    usage: store.usage(id),
    warnings: store.warnings(id),
    faults,
    waiting_ms: coveredMs(store.timings(id)),
    ...(settings.image_token !== undefined && { images: store.images.count(id) }),
    replay: store.replays.status(id),
  };
}

/** The bytes of its routed experts and images' files are read on use. Without `withBytes`, it has neither. */
export function sessionResult(store: SessionStore, session: SessionRecord, withBytes = true): SessionResult {
  const { id, settings, rewardInfo } = session;
  const { sampling, logprobs_mode, special_tokens, prefix_cache = "unknown", has_tokens } = settings;
  const turns = store.turns(id);
  const chains = trainedChains(store, session, turns);
  const routesOf = withBytes && settings.routed_experts && store.routes.ofChains(id, store.blob);
  const rows = (has_tokens ? chains : []).map((chain) => {
    const row = buildRow(chain, { sampling, logprobs_mode, special_tokens, prefix_cache });
    if (routesOf) row.routed_experts = routesOf(chain);
    return row;
  });
  const digests = new Set(withBytes ? rows.flatMap(({ images = [] }) => images.map(({ digest }) => digest)) : []);
  const faults = store.faults(id);
  return {
    session_id: id,
    reward: standingReward(rewardInfo, faults),
    reward_info: rewardInfo,
    has_tokens,
    trajectories: rows,
    ...(digests.size > 0 && {
      images: Object.fromEntries([...digests].map((digest) => [digest, store.images.file(id, digest, store.blob)])),
    }),
    ...((!has_tokens || settings.with_conversations) && {
      conversations: chains.map((chain) => conversationOf(store, id, chain)),
    }),
    excluded: store.exclusions(id),
    replies: turns.filter(countsAsReply).length,
    oldest_resumes: has_tokens ? oldestResumes(chains) : null,
    faults,
  };
}
