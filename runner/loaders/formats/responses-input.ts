// The `input` of a Responses request, as a task's list of messages.
import { z } from "zod";
import { isRecord } from "../../../common/json.js";
import { contentOf, contentSchema, partsOf } from "../../task/content.js";
import { MAX_MESSAGES, messagesSchema, type PromptMessage } from "../../task/prompt.js";

const thoughts = z.array(z.object({ text: z.string() })).default([]);

const itemSchema = z.preprocess(
  (item) => (isRecord(item) && "role" in item ? { ...item, type: "message" } : item),
  z.discriminatedUnion(
    "type",
    [
      z.object({
        type: z.literal("message"),
        role: z.enum(["system", "developer", "user", "assistant"]),
        content: contentSchema,
      }),
      z.object({ type: z.literal("reasoning"), summary: thoughts, content: thoughts }),
      z.object({ type: z.literal("function_call"), call_id: z.string(), name: z.string(), arguments: z.string() }),
      z.object({ type: z.literal("function_call_output"), call_id: z.string(), output: contentSchema }),
    ],
    "must be a message, reasoning, a function's call or its output",
  ),
);
type Item = z.output<typeof itemSchema>;

function toMessage(item: Item): PromptMessage {
  switch (item.type) {
    case "message":
      return { role: item.role, content: item.content };
    case "reasoning": {
      const parts = item.content.length > 0 ? item.content : item.summary;
      return { role: "assistant", content: "", reasoning_content: parts.map(({ text }) => text).join("\n\n") };
    }
    case "function_call": {
      const call = { name: item.name, arguments: item.arguments };
      return { role: "assistant", content: "", tool_calls: [{ id: item.call_id, type: "function", function: call }] };
    }
    default:
      return { role: "tool", content: item.output, tool_call_id: item.call_id };
  }
}

/** One reply is several items: its reasoning, its text and each call. A second text or reasoning begins another. */
function toMessages(items: readonly Item[]): PromptMessage[] {
  const messages: PromptMessage[] = [];
  for (const next of items.map(toMessage)) {
    const last = messages.at(-1);
    const joins =
      last?.role === "assistant" &&
      next.role === "assistant" &&
      !next.reasoning_content &&
      !(last.content && next.content);
    if (!joins) messages.push(next);
    else
      messages[messages.length - 1] = {
        ...last,
        content: contentOf([...partsOf(last.content), ...partsOf(next.content)]),
        tool_calls: [...(last.tool_calls ?? []), ...(next.tool_calls ?? [])],
      };
  }
  return messages;
}

export const inputSchema = z
  .preprocess(
    (input) => (typeof input === "string" ? [{ role: "user", content: input }] : input),
    z.array(itemSchema).max(MAX_MESSAGES),
  )
  .transform((items): unknown[] => toMessages(items))
  .pipe(messagesSchema);
