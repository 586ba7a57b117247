// The id of an output item names its reply and its place there, so nothing more is stored to find the item again.
import type { AssistantMessage } from "../../turn/types.js";
import type { Recall } from "../dialect.js";

/** `at` counts the reply's calls, or its items with this prefix. */
export const itemId = (prefix: string, replyId: string, at: number): string => `${prefix}_${replyId}_${at}`;

const ITEM_ID = /^([a-z]+)_([0-9a-f]{32})_(0|[1-9]\d*)$/;

export const replyIdOf = (id: string | null | undefined): string | undefined => id?.match(ITEM_ID)?.[2];

export const TEXT_PREFIX = { text: "msg", reasoning: "rs" };

/** The part of a reply that an item held. */
export function recallItem(id: string, recall: Recall): Partial<AssistantMessage> | undefined {
  const [, prefix, replyId = "", place] = id.match(ITEM_ID) ?? [];
  const reply = recall.replies().get(replyId);
  if (!reply) return undefined;
  const at = Number(place);
  // A stream in which text and reasoning take turns has several items of each. They are stored joined, under the first.
  if (prefix === TEXT_PREFIX.text) return { id: replyId, content: at === 0 ? reply.content : "" };
  if (prefix === TEXT_PREFIX.reasoning) return { id: replyId, reasoning: at === 0 ? reply.reasoning : "" };
  const call = reply.toolCalls[at];
  return call && { id: replyId, toolCalls: [{ id: call.id, name: call.name, arguments: call.arguments }] };
}
