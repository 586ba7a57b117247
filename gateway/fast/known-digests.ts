// A fast path for placing a request. A message that stands where it stood in the last one is not hashed again.
import type { DigestMemo, Message } from "../turn/types.js";

interface Known {
  readonly history: string;
  readonly message: Message;
  readonly digest: string;
}

/** In all that a digest reads. */
function isSame(a: Message, b: Message): boolean {
  if (a === b) return true;
  if (a.role !== b.role || a.content !== b.content) return false;
  if (a.role === "assistant" && b.role === "assistant")
    return (
      a.toolCalls.length === b.toolCalls.length &&
      a.toolCalls.every(({ id, name, arguments: text }, at) => {
        const other = b.toolCalls[at];
        return id === other?.id && name === other.name && text === other.arguments;
      })
    );
  if (a.role === "tool" && b.role === "tool") return a.toolCallId === b.toolCallId;
  return a.role !== "assistant" && b.role !== "assistant" && a.name === b.name;
}

export function knownDigests(): DigestMemo {
  const kinds = new Map<unknown, Map<number, Known>>();
  return (digestAfter, history, message, at) => {
    if (!kinds.has(digestAfter)) kinds.set(digestAfter, new Map());
    const places = kinds.get(digestAfter) as Map<number, Known>;
    const known = places.get(at);
    if (known?.history === history && isSame(known.message, message)) return known.digest;
    const digest = digestAfter(history, message);
    places.set(at, { history, message, digest });
    return digest;
  };
}
