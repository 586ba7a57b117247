// Chooses the turns of a session that another one replays.
import { ApiError, isErrorCode } from "../../common/http/errors.js";
import type { RecordedHead, RecordedTurn } from "../store/replays.js";
import type { SessionRecord, SessionSettings, SessionStore } from "../store/store.js";
import { toBlob } from "../store/turn-row.js";
import type { Image } from "../turn/images.js";
import { countsAsReply, type Turn, type Warning } from "../turn/types.js";
import { waitMsOf } from "./pace.js";

export interface Recording {
  /** Those of the session that it was taken from. */
  readonly settings: SessionSettings;
  readonly turns: readonly RecordedTurn[];
  readonly images: readonly Image[];
  /** About the turns that a resume trains. */
  readonly warnings: readonly (Warning & { readonly count: number })[];
}

/** The replay will count these itself, as it will refusals. */
const RECURRING = ["foreign_call", "caller_unknown", "files_not_compared"];

function recordedTurn(store: SessionStore, id: string, turns: readonly Turn[], whole: Turn): RecordedTurn {
  const { index, parent, keys: _, delivery: __, isVoid: ___, origin, contextIds, sampled, ...turn } = whole;
  const { sent: _earlierReplay, ...call } = store.call(id, index);
  const { shape: routes, experts = null } = store.routes.get(id, index) ?? {};
  const before = turns[parent ?? -1];
  const head: RecordedHead = {
    turn,
    versions: sampled.versions,
    parentId: before?.reply.id ?? null,
    call,
    origin: origin ?? "resumed",
    isRequired: countsAsReply(whole),
    waitMs: waitMsOf(store, id, whole, call.workState, before),
    routes,
  };
  const [ids, logprobs] = [toBlob(sampled.ids), toBlob(sampled.logprobs)];
  return { head, contextIds: toBlob(contextIds), sampledIds: ids, logprobs, experts };
}

function imagesOf(store: SessionStore, id: string, turns: readonly RecordedTurn[]): Image[] {
  const digests = new Set(turns.flatMap(({ head }) => head.turn.images?.added ?? []).map(({ digest }) => digest));
  return [...digests].map((digest) => {
    const image = store.images.get(id, digest);
    if (!image) throw new Error(`session ${id} has lost its image ${digest}`);
    return image;
  });
}

function soundTurns(store: SessionStore, id: string): Turn[] {
  const divergence = store.replays.status(id)?.divergence;
  if (divergence) throw new ApiError("conflict", `that session was a replay that diverged: ${divergence}`);
  return store.turns(id);
}

function firstSampledAfter(turns: readonly Turn[], replyId: string | undefined): number | undefined {
  if (replyId === undefined) return undefined;
  const at = turns.findIndex(({ reply }) => reply.id === replyId);
  return turns.find(({ index, origin }) => index > at && !origin)?.index;
}

/**
 * All that a session had got to, with what it had still to replay. It ends before a failed call that the agent did not
 * simply repeat, since the agent would not meet that failure again. What it was given to replay always stays.
 */
export function recordingToResume(store: SessionStore, { id, settings }: SessionRecord, through?: string): Recording {
  const all = soundTurns(store, id);
  const end = Math.min(store.firstUnrepeatedFault(id) ?? Infinity, firstSampledAfter(all, through) ?? Infinity);
  const sound = all.filter(({ index, origin }) => index < end || origin);
  // A reply that was stored as the attempt was lost is as good as any.
  const lastDelivered = sound.findLastIndex(countsAsReply);
  const own = sound
    .filter(({ delivery, origin, index }) => delivery !== null || origin || index > lastDelivered)
    .map((turn) => recordedTurn(store, id, all, turn));
  const waiting = store.replays.waiting(id);
  const turns = own.concat(waiting.map((head) => ({ head, ...store.replays.bytes(id, head) })));
  if (turns.length === 0) throw new ApiError("not_found", "that session has no reply to replay");
  const warnings = store.warnings(id).filter(({ code }) => !isErrorCode(code) && !RECURRING.includes(code));
  return { settings, turns, images: imagesOf(store, id, turns), warnings };
}

/** The first replies that the agent got, or all of them, as context that is not trained. Side calls do not count. */
export function recordingToFork(store: SessionStore, { id, settings }: SessionRecord, replies?: number): Recording {
  const all = soundTurns(store, id);
  const counted = all.filter(countsAsReply);
  if (replies !== undefined && replies > counted.length)
    throw new ApiError("invalid_request", `it has ${counted.length} replies, so ${replies} cannot be replayed`);
  const turns = all
    .slice(0, counted[replies ?? counted.length]?.index)
    .filter(({ delivery }) => delivery !== null)
    .map((turn) => recordedTurn(store, id, all, { ...turn, origin: "inherited" }));
  return { settings, turns, images: imagesOf(store, id, turns), warnings: [] };
}
