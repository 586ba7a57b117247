// What a session amounts to, read from the store alone, so that the gateway and `export` cannot disagree.
import { type Conversation, rewardOf, type SessionResult, type SessionStatus } from "../../src/shared/api.js";
import { toChatMessage } from "../chat-messages.js";
import { type Chain, selectChains } from "../tree/chains.js";
import { buildRow } from "../tree/rows.js";
import type { SessionRecord, SessionStore, Timing } from "./store.js";

/** Concurrent calls count once. */
function coveredMs(timings: readonly Timing[]): number {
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

function conversationOf(store: SessionStore, id: string, { kind, path, branch }: Chain): Conversation {
  const calls = path.map(({ index }) => store.call(id, index));
  const messages = path
    .flatMap(({ reply }, at) => [...(calls[at]?.messages ?? []), reply])
    .map((message) => toChatMessage(message));
  return { kind, branch_reason: branch?.reason ?? null, tools: [...(calls[0]?.tools ?? [])], messages };
}

export function sessionResult(store: SessionStore, { id, settings, rewardInfo }: SessionRecord): SessionResult {
  const { sampling, logprobs_mode, special_tokens, call_rules, has_tokens } = settings;
  const chains = selectChains(
    store.turns(id),
    call_rules.some(({ label }) => label === "subagent"),
  );
  return {
    session_id: id,
    reward: rewardOf(rewardInfo),
    reward_info: rewardInfo,
    has_tokens,
    trajectories: has_tokens ? chains.map((chain) => buildRow(chain, { sampling, logprobs_mode, special_tokens })) : [],
    ...(!has_tokens && { conversations: chains.map((chain) => conversationOf(store, id, chain)) }),
    excluded: store.exclusions(id),
    faults: store.faults(id),
  };
}
