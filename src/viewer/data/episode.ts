// One episode: its figures, its tree and its transcripts.

import type { SessionResult } from "../../../common/api.js";
import { ApiError } from "../../../common/http/errors.js";
import type { SessionRecord, SessionStore } from "../../../gateway/store/store.js";
import { chainsOf, partsOf, transcriptOf } from "../../../gateway/store/transcripts.js";
import type { Chain } from "../../../gateway/tree/chains.js";
import { pathTo } from "../../../gateway/tree/tree.js";
import type { Image } from "../../../gateway/turn/images.js";
import { freeLength } from "../../../gateway/turn/tokens.js";
import type { Turn } from "../../../gateway/turn/types.js";
import type { StoredEpisode } from "../../records/episode.js";
import type { AttemptHead, SessionHead } from "../../records/join.js";
import type { EpisodeSummary } from "../../records/summary.js";
import type { EpisodeDetail, RowLine, TranscriptDetail, TurnNode } from "../api.js";
import type { ImageQuery, Query } from "../queries.js";
import { causeOf } from "./cause.js";
import { endedSession, episodeLine, MAX_MEMBERS, runOf } from "./lines.js";
import { runName } from "./runs.js";
import type { Snapshot } from "./snapshot.js";

const PREVIEW_CHARS = 160;

type SessionPart = Pick<EpisodeDetail, "rewardInfo" | "faults" | "excluded" | "hasTokens" | "rowLines" | "tree"> &
  Partial<Pick<EpisodeDetail, "warnings">>;
type HeavyPart = SessionPart & Pick<EpisodeDetail, "cause">;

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
  const trained = [...own].reduce((sum, turn) => sum + freeLength(turn), 0);
  return { kind, branch: branch?.reason ?? null, tokens: end ? end.promptLength + end.replyLength : 0, trained };
}

function fromSession(store: SessionStore, session: SessionRecord): SessionPart {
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

function fromCopy({ sessionId }: EpisodeSummary, copy: SessionResult | undefined): SessionPart {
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

/** An open page keeps asking, in case of a new grade. Turns and logs are read again only if one of these heads is new. */
const endedParts = new WeakMap<AttemptHead | SessionHead, { session?: SessionHead; part: HeavyPart }>();

function heavyPart(summary: EpisodeSummary, stored: StoredEpisode): HeavyPart {
  const { attempt, session } = summary.source;
  const head = attempt ?? session;
  const known = head && endedParts.get(head);
  if (known && known.session === session) return known.part;
  const part = {
    ...(stored.inSession(fromSession) ?? fromCopy(summary, stored.result())),
    cause: causeOf(summary, stored),
  };
  if (head && summary.outcome !== null) endedParts.set(head, { session, part });
  return part;
}

export function episodeDetail(snapshot: Snapshot, { id }: Query<"episode">): EpisodeDetail {
  const { summary, stored } = snapshot.episode(id);
  const { attempt } = stored;
  const part = heavyPart(summary, stored);
  const group =
    summary.groupId === null ? [] : snapshot.all.summaries.filter(({ groupId }) => groupId === summary.groupId);
  return {
    ...episodeLine(summary),
    ...part,
    runName: runName(snapshot, runOf(summary)),
    purpose: summary.purpose,
    changedAt: summary.source.attempt?.changedAt ?? summary.startedAt,
    promptTokens: summary.calls?.promptTokens ?? null,
    session: endedSession(summary),
    rewardInfo: attempt ? attempt.rewardInfo : part.rewardInfo,
    warnings: part.warnings ?? attempt?.warnings ?? [],
    stageMs: summary.stageMs,
    setup: summary.setup,
    siblings: group.slice(0, MAX_MEMBERS).map(episodeLine),
  };
}

/** A row's transcript or, given only a turn, the way to one that no row trains. */
export function transcriptDetail(snapshot: Snapshot, { id, row, turn }: Query<"transcript">): TranscriptDetail {
  const transcript = snapshot.episode(id).stored.inSession((store, session) => {
    const turns = store.turns(session.id);
    const end = turns[turn ?? -1];
    const untrained = end && { kind: "untrained", path: pathTo(turns, end), own: new Set<Turn>(), branch: null };
    const chain = row === undefined ? untrained : chainsOf(store, session, turns)[row];
    return chain && transcriptOf(store, session.id, chain);
  });
  if (!transcript) throw new ApiError("not_found", "the stores hold no such row or turn of this episode");
  const turnOf = new Map<unknown, number>(transcript.chain.path.map(({ reply, index }) => [reply.id, index]));
  return {
    tools: transcript.tools,
    entries: transcript.entries.map(({ message, turn: own }) => ({
      message:
        message.role === "assistant" ? message : { role: message.role, parts: partsOf(message, transcript.chain) },
      turn: turnOf.get(message.role === "assistant" && message.id) ?? null,
      trained: own !== null && !own.reply.refit?.constrained,
    })),
  };
}

export function imageOf(snapshot: Snapshot, { id, digest }: ImageQuery): Image {
  const image = snapshot.episode(id).stored.inSession((store, session) => store.images.get(session.id, digest));
  if (!image) throw new ApiError("not_found", "this episode has no such image");
  return image;
}
