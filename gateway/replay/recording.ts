// A session's turns, in the form in which another session replays them, on this gateway or on another.
import { createHash } from "node:crypto";
import { decode, encode } from "@msgpack/msgpack";
import { z } from "zod";
import { ApiError } from "../../common/http/errors.js";
import type { RecordedHead, RecordedTurn } from "../store/replays.js";
import { REFUSED, type SessionRecord, type SessionSettings, type SessionStore, toBlob } from "../store/store.js";
import type { Image } from "../turn/images.js";
import { countsAsReply, type Reply, type Turn, type Warning } from "../turn/types.js";

export interface Recording {
  /** Those of the session that it was taken from. */
  readonly settings: SessionSettings;
  readonly turns: readonly RecordedTurn[];
  readonly images: readonly Image[];
  /** About the turns that a resume trains. */
  readonly warnings: readonly (Warning & { readonly count: number })[];
}

const IN_BACKGROUND =
  /(?<![&>|])&(?![&>\w])|\b(?:nohup|setsid|tmux|screen -|systemctl|service \S+ (?:re)?start)|background"\s*:\s*true/;
const LONGEST_WAIT_MS = 30_000;

/** What it starts had the time that the model took for the next reply, as a server has to come up. */
const startsInBackground = ({ toolCalls, content }: Reply): boolean =>
  IN_BACKGROUND.test(toolCalls.length > 0 ? toolCalls.map((call) => call.arguments).join("\n") : content);

function recordedTurn(store: SessionStore, id: string, turns: readonly Turn[], whole: Turn): RecordedTurn {
  const { index, parent, keys: _, delivery: __, isVoid: ___, origin, contextIds, sampled, ...turn } = whole;
  const { sent: _earlierReplay, ...call } = store.call(id, index);
  const { shape: routes, experts = null } = store.routes.get(id, index) ?? {};
  const cause = parent === null ? undefined : (turns[parent] as Turn).reply;
  const head: RecordedHead = {
    turn,
    versions: sampled.versions,
    parentId: cause?.id ?? null,
    call,
    origin: origin ?? "resumed",
    isRequired: countsAsReply(whole),
    waitMs: cause && startsInBackground(cause) ? Math.min(store.durationMs(id, index), LONGEST_WAIT_MS) : 0,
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
 * simply repeat, since the agent would not meet that failure again.
 */
export function recordingToResume(store: SessionStore, { id, settings }: SessionRecord, through?: string): Recording {
  const all = soundTurns(store, id);
  const end = Math.min(store.firstUnrepeatedFault(id) ?? Infinity, firstSampledAfter(all, through) ?? Infinity);
  const sound = all.slice(0, end);
  // A reply that was stored as the attempt was lost is as good as any.
  const lastDelivered = sound.findLastIndex(countsAsReply);
  const own = sound
    .filter(({ delivery, origin, index }) => delivery !== null || origin || index > lastDelivered)
    .map((turn) => recordedTurn(store, id, all, turn));
  const waiting = end < all.length ? [] : store.replays.waiting(id);
  const turns = own.concat(waiting.map((head) => ({ head, ...store.replays.bytes(id, head) })));
  if (turns.length === 0) throw new ApiError("not_found", "that session has no reply to replay");
  // Refusals will come again.
  const warnings = store.warnings(id).filter(({ detail }) => detail !== REFUSED);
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

/** It changes with the form of a recording, so that a gateway of another release refuses one that it would misread. */
const FORM = "rollcage recording 1";
const SEAL_BYTES = 32;
const sealOf = (body: Uint8Array): Buffer => createHash("sha256").update(FORM).update(body).digest();

const bytes = z.instanceof(Uint8Array);
/** MessagePack cannot hold all that JSON can, such as half a surrogate pair. The seal vouches for these texts. */
const json = z.string().transform((text) => JSON.parse(text));
const bodySchema = z.object({
  facts: json,
  turns: z.array(
    z.object({ head: json, contextIds: bytes, sampledIds: bytes, logprobs: bytes, experts: bytes.nullable() }),
  ),
  images: z.array(
    z.object({
      digest: z.string(),
      mediaType: z.string(),
      width: z.int(),
      height: z.int(),
      bytes: bytes.transform((data) => Buffer.from(data)),
    }),
  ),
});

export function writeRecording({ turns, images, ...facts }: Recording): Uint8Array[] {
  const written = turns.map((turn) => ({ ...turn, head: JSON.stringify(turn.head) }));
  const body = encode({ facts: JSON.stringify(facts), turns: written, images });
  return [sealOf(body), body];
}

export function readRecording(sealed: Buffer): Recording {
  const body = sealed.subarray(SEAL_BYTES);
  if (!sealOf(body).equals(sealed.subarray(0, SEAL_BYTES)))
    throw new ApiError("invalid_request", "the body is not a recording as a gateway of this release gives it");
  const { facts, ...rest } = bodySchema.parse(decode(body));
  return { ...facts, ...rest };
}
