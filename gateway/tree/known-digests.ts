// A fast path for placing a request. A message that stands where it stood in the last one is not hashed again.
import type { AssistantMessage, Message } from "../turn/types.js";
import { afterEcho, afterMessage } from "./history.js";

export interface Digests {
  afterEcho(history: string, message: AssistantMessage, at: number): string;
  afterMessage(history: string, message: Message, at: number): string;
}

export const PLAIN_DIGESTS: Digests = { afterEcho, afterMessage };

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

function remembering<M extends Message>(
  digestAfter: (history: string, message: M) => string,
): (history: string, message: M, at: number) => string {
  const places = new Map<number, Known>();
  return (history, message, at) => {
    const known = places.get(at);
    if (known?.history === history && isSame(known.message, message)) return known.digest;
    const digest = digestAfter(history, message);
    places.set(at, { history, message, digest });
    return digest;
  };
}

export const knownDigests = (): Digests => ({
  afterEcho: remembering(afterEcho),
  afterMessage: remembering(afterMessage),
});
