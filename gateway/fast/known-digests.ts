// A fast path for placing a request. A message that stands where it stood in the last one is not hashed again.
import { isSameMessage } from "../turn/messages.js";
import type { DigestMemo, Message } from "../turn/types.js";

interface Known {
  readonly history: string;
  readonly message: Message;
  readonly digest: string;
}

export function knownDigests(): DigestMemo {
  const kinds = new Map<unknown, Map<number, Known>>();
  return (digestAfter, history, message, at) => {
    if (!kinds.has(digestAfter)) kinds.set(digestAfter, new Map());
    const places = kinds.get(digestAfter) as Map<number, Known>;
    const known = places.get(at);
    if (known?.history === history && isSameMessage(known.message, message)) return known.digest;
    const digest = digestAfter(history, message);
    places.set(at, { history, message, digest });
    return digest;
  };
}
