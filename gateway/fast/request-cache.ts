// What each session's last request leaves for its next one.

import type { z } from "zod";
import { validate } from "../../common/http/body.js";
import type { RequestCache } from "../http/read-request.js";
import type { DigestMemo } from "../turn/types.js";
import { knownDigests } from "./known-digests.js";
import { knownImages } from "./known-images.js";
import { RepeatedHistory } from "./repeated-history.js";

const IMAGE_BYTES = 256 * 2 ** 20;

const checked = new WeakMap<object, { readonly schema: unknown; readonly result: unknown }>();

/** As `validate`. An item that a later body repeats is the same object, and is not checked again. */
export function checkOnce<T>(schema: z.ZodType<T>, item: unknown, path?: readonly PropertyKey[]): T {
  const known = checked.get(item as object);
  if (known?.schema === schema) return known.result as T;
  const result = validate(schema, item, path);
  if (typeof item === "object" && item) checked.set(item, { schema, result });
  return result;
}

/** Sessions that come once the bytes are taken are only slower. To evict instead would leave no hit when all take turns. */
export function requestCache(bytes: number): RequestCache {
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
      return value === undefined ? undefined : { value, isKept, checkItem: checkOnce, digestMemo: session.digestMemo };
    },
    imageMemo: knownImages(IMAGE_BYTES),
    release(sessionId) {
      sessions.get(sessionId)?.history.release();
      sessions.delete(sessionId);
    },
  };
}
