// What each session's last requests leave for its next one.

import { Rope } from "../../common/http/model-request.js";
import type { RequestCache } from "../http/read-request.js";
import type { DigestMemo, Memory } from "../turn/types.js";
import { checkOnce } from "./check-once.js";
import { type KnownBody, readBody } from "./known-body.js";
import { knownDigests } from "./known-digests.js";
import { knownImages } from "./known-images.js";

const IMAGE_BYTES = 256 * 2 ** 20;

/** Of one session: its own, its subagents' and its side calls. */
const MAX_CONVERSATIONS = 6;
/** A call continues a conversation if it repeats all its items but so many. */
const EDITED_ITEMS = 4;

interface Conversation extends KnownBody {
  readonly digestMemo: DigestMemo;
  readonly memory: Memory;
}

export function newMemory(): Memory {
  const notes = new Map<unknown, unknown>();
  return <Notes>(kind: new () => Notes): Notes => {
    if (!notes.has(kind)) notes.set(kind, new kind());
    return notes.get(kind) as Notes;
  };
}

/** A body can repeat a piece many times, and is parsed as often. */
const sizeOf = ({ bytes }: KnownBody): number => Math.max(bytes.heldBytes, bytes.length);

/** The same bytes, of which those that the earlier body begins with are its own, so that the socket's are soon freed. */
function sharing(body: Rope, earlier: Rope, same: number): Rope {
  const added = Buffer.concat(body.slice(same, body.length));
  return new Rope(earlier.slice(0, same).concat(added.length > 0 ? [added] : []), earlier, added.length);
}

/**
 * `bytes` bounds the bodies that all sessions keep. Their parsed forms and ids take about three times as much again. Sessions that come
 * once the bytes are taken are only slower. To evict instead would leave no hit when all take turns.
 */
export function requestCache(bytes: number): RequestCache {
  /** The latest first. */
  const sessions = new Map<string, readonly Conversation[]>();
  let freeBytes = bytes;

  function release(sessionId: string): void {
    for (const known of sessions.get(sessionId) ?? []) freeBytes += sizeOf(known);
    sessions.delete(sessionId);
  }

  function keep(sessionId: string, conversations: readonly Conversation[]): void {
    release(sessionId);
    const kept = conversations.slice(0, MAX_CONVERSATIONS).filter((known, at) => {
      // Every session's latest goes before any other.
      const fits = freeBytes - sizeOf(known) >= (at === 0 ? 0 : bytes / 2);
      if (fits) freeBytes -= sizeOf(known);
      return fits;
    });
    sessions.set(sessionId, kept);
  }

  return {
    parse(sessionId, body) {
      const all = sessions.get(sessionId) ?? [];
      const runs = all.map((known) => body.sameRun(0, known.bytes, 0));
      const same = Math.max(...runs);
      const earlier = all[runs.indexOf(same)];
      const reading = readBody(earlier && !body.isDerived ? sharing(body, earlier.bytes, same) : body, earlier);
      if (!reading) return undefined;
      const { bytes, members, value, parsedBytes, droppedItems } = reading;
      const continued = droppedItems <= EDITED_ITEMS ? earlier : undefined;
      const { digestMemo, memory } = continued ?? { digestMemo: knownDigests(), memory: newMemory() };
      keep(sessionId, [{ bytes, members, digestMemo, memory }, ...all.filter((known) => known !== continued)]);
      return { value, parsedBytes, check: checkOnce, digestMemo, memory };
    },
    imageMemo: knownImages(IMAGE_BYTES),
    release,
  };
}
