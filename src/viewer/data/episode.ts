// One episode: its figures, its tree and its transcripts.

import type { SessionResult } from "../../../common/api.js";
import { ApiError } from "../../../common/http/errors.js";
import { chainsOf, transcriptOf } from "../../../gateway/store/transcripts.js";
import type { Chain } from "../../../gateway/tree/chains.js";
import { pathTo } from "../../../gateway/tree/tree.js";
import type { Turn } from "../../../gateway/turn/types.js";
import type { EpisodeFacts } from "../../records/facts.js";
import type { HeldSession } from "../../records/session-stores.js";
import type { EpisodeDetail, Query, RowLine, TranscriptDetail, TurnNode } from "../api.js";
import { endedSession, episodeLine, MAX_MEMBERS, runOf } from "./lines.js";
import { copiedResult, inLedger, inSession } from "./records.js";
import { runName } from "./runs.js";
import type { Snapshot } from "./snapshot.js";

const PREVIEW_CHARS = 160;

type SessionPart = Pick<EpisodeDetail, "rewardInfo" | "faults" | "excluded" | "hasTokens" | "rowLines" | "tree"> &
  Partial<Pick<EpisodeDetail, "warnings">>;

function turnNode(turn: Turn, chains: readonly Chain[]): TurnNode {
  const { index, parent, branch, label, reply } = turn;
  const row = chains.findIndex(({ own }) => own.has(turn));
  const calls = reply.toolCalls.map(({ name, arguments: text }) => `${name} ${text}`);
  const said = [reply.content, ...calls].join(" ").trim() || reply.reasoning;
  return {
    index,
    parent,
    branch,
    label,
    delivered: turn.delivery !== null,
    row: row < 0 ? null : row,
    promptTokens: turn.promptLength,
    replyTokens: turn.replyLength,
    versions: [...new Set(turn.sampled.versions.map(({ version }) => version))],
    finishReason: reply.finishReason,
    preview: said.slice(0, PREVIEW_CHARS).replace(/\s+/g, " ").toWellFormed(),
  };
}

function rowLine({ kind, branch, path, own }: Chain): RowLine {
  const end = path.at(-1);
  const trained = [...own].reduce((sum, { replyLength }) => sum + replyLength, 0);
  return { kind, branch: branch?.reason ?? null, tokens: end ? end.promptLength + end.replyLength : 0, trained };
}

function fromSession({ store, session }: HeldSession): SessionPart {
  const turns = store.turns(session.id);
  const chains = chainsOf(store, session, turns);
  return {
    rewardInfo: session.rewardInfo,
    warnings: store.warnings(session.id),
    faults: store.faults(session.id),
    excluded: store.exclusions(session.id),
    hasTokens: session.settings.has_tokens,
    rowLines: chains.map(rowLine),
    tree: turns.map((turn) => turnNode(turn, chains)),
  };
}

function fromCopy({ sessionId }: EpisodeFacts, copy: SessionResult | undefined): SessionPart {
  return {
    rewardInfo: null,
    faults: copy?.faults ?? [],
    excluded: copy?.excluded ?? [],
    hasTokens: copy?.has_tokens ?? true,
    rowLines: (copy?.trajectories ?? []).map((row) => ({
      kind: row.kind,
      branch: row.branch_reason,
      tokens: row.prompt_ids.length + row.response_ids.length,
      trained: row.response_mask.filter(Boolean).length,
    })),
    tree: sessionId === null ? [] : null,
  };
}

export function episodeDetail(snapshot: Snapshot, { id }: Query<"episode">): EpisodeDetail {
  const facts = snapshot.episode(id);
  const attempt = inLedger(facts, (ledger, key) => {
    const last = ledger.lastAttempt(key.episodeId);
    return last?.attempt === key.attempt ? last : undefined;
  });
  const part = inSession(facts, fromSession) ?? fromCopy(facts, copiedResult(facts));
  const group = facts.groupId === null ? [] : snapshot.all.facts.filter(({ groupId }) => groupId === facts.groupId);
  return {
    ...episodeLine(facts),
    ...part,
    runName: runName(snapshot, runOf(facts)),
    session: endedSession(facts),
    detail: attempt?.detail ?? facts.detail,
    rewardInfo: attempt ? attempt.rewardInfo : part.rewardInfo,
    warnings: part.warnings ?? attempt?.warnings ?? [],
    stageMs: facts.stageMs,
    setup: facts.setup,
    siblings: group.slice(0, MAX_MEMBERS).map(episodeLine),
  };
}

/** A row's transcript or, given only a turn, the way to one that no row trains. */
export function transcriptDetail(snapshot: Snapshot, { id, row, turn }: Query<"transcript">): TranscriptDetail {
  const transcript = inSession(snapshot.episode(id), ({ store, session }) => {
    const turns = store.turns(session.id);
    const end = turns[turn ?? -1];
    const untrained = end && { kind: "untrained", path: pathTo(turns, end), own: new Set<Turn>(), branch: null };
    const chain = row === undefined ? untrained : chainsOf(store, session, turns)[row];
    return chain && transcriptOf(store, session.id, chain);
  });
  if (!transcript) throw new ApiError("not_found", "the stores hold no such row or turn of this episode");
  const turnOf = new Map<unknown, number>(transcript.chain.path.map(({ reply, index }) => [reply, index]));
  return {
    tools: transcript.tools,
    entries: transcript.entries.map(({ message, turn: own }) => ({
      message,
      turn: turnOf.get(message) ?? null,
      trained: own !== null,
    })),
  };
}
