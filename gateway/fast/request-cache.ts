// What each session's last request leaves for its next one.
import type { RequestCache } from "../http/read-request.js";
import type { DigestMemo } from "../turn/types.js";
import { knownDigests } from "./known-digests.js";
import { RepeatedHistory } from "./repeated-history.js";

/** Sessions that come once the bytes are taken are only slower. To evict instead would leave no hit when all take turns. */
export function requestCache(bytes = 96 * 2 ** 20): RequestCache {
  const budget = { bytes };
  const sessions = new Map<string, { history: RepeatedHistory; digestMemo?: DigestMemo | undefined }>();
  return {
    parse(sessionId, body) {
      const session = sessions.get(sessionId) ?? { history: new RepeatedHistory(budget) };
      sessions.set(sessionId, session);
      const value = session.history.parse(body);
      const isKept = session.history.isWhole;
      // The digests hold on to the messages, so they are kept only while the budget covers those.
      session.digestMemo = isKept ? (session.digestMemo ?? knownDigests()) : undefined;
      return value === undefined ? undefined : { value, isKept, digestMemo: session.digestMemo };
    },
    release(sessionId) {
      sessions.get(sessionId)?.history.release();
      sessions.delete(sessionId);
    },
  };
}
