// The id of an output item names its reply and its place there, so nothing more is stored to find the item again.
import type { AssistantMessage } from "../../turn/types.js";
import type { Recall } from "../dialect.js";

const PREFIXES = {
  text: "msg",
  reasoning: "rs",
  function_call: "fc",
  custom_tool_call: "ctc",
  shell_call: "sh",
  local_shell_call: "lsh",
  apply_patch_call: "apc",
  tool_search_call: "tsc",
};
export type ItemKind = keyof typeof PREFIXES;

/** `at` counts the reply's calls, or its items of text or of reasoning. */
export const itemId = (kind: ItemKind, replyId: string, at: number): string => `${PREFIXES[kind]}_${replyId}_${at}`;

const ITEM_ID = new RegExp(`^(${Object.values(PREFIXES).join("|")})_([0-9a-f]{32})_(0|[1-9]\\d*)$`);

export const replyIdOf = (id: string | null | undefined): string | undefined => id?.match(ITEM_ID)?.[2];

/** The part of a reply that an item held. */
export function recallItem(id: string, recall: Recall): Partial<AssistantMessage> | undefined {
  const [, prefix, replyId = "", place] = id.match(ITEM_ID) ?? [];
  const reply = recall.replies().get(replyId);
  if (!reply) return undefined;
  const at = Number(place);
  // A stream in which text and reasoning take turns has several items of each. They are stored joined, under the first.
  if (prefix === PREFIXES.text) return { id: replyId, content: at === 0 ? reply.content : "" };
  if (prefix === PREFIXES.reasoning) return { id: replyId, reasoning: at === 0 ? reply.reasoning : "" };
  const call = reply.toolCalls[at];
  return call && { id: replyId, toolCalls: [{ id: call.id, name: call.name, arguments: call.arguments }] };
}
