import type { Message, ModelCall, Turn } from "../turn/types.js";
import { pathTo } from "./tree.js";

type StoredCall = Pick<ModelCall, "messages" | "instructionsLength">;

/** The conversation that ends with this turn's reply. Its `instructions` are left out, as they last for one call. */
export function conversationTo(turns: readonly Turn[], leaf: Turn, read: (turn: Turn) => StoredCall): Message[] {
  const [first, ...rest] = pathTo(turns, leaf).flatMap((turn) => [...read(turn).messages, turn.reply]);
  const { instructionsLength } = read(leaf);
  if (!first || instructionsLength === 0) return first ? [first, ...rest] : [];
  // Other system text follows the instructions after a newline.
  const others =
    first.content.length > instructionsLength
      ? [{ ...first, content: first.content.slice(instructionsLength + 1) }]
      : [];
  return [...others, ...rest];
}
