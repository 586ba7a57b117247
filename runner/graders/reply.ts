// Finds the text that the policy gave as its last word.
import { z } from "zod";
import type { Conversation } from "../../common/api.js";
import { isRecord, jsonField, tryParseJson } from "../../common/json.js";

const callSchema = z.object({ function: z.object({ name: z.string(), arguments: z.string() }) });
const replySchema = z.object({ content: z.string().nullish(), tool_calls: z.array(callSchema).nullish() });

/** A number keeps the digits that the policy wrote, which parsing it would round. OpenHands calls its text `message`. */
function answerArgument(json: string): string | undefined {
  const parsed = tryParseJson(json);
  if (!isRecord(parsed)) return undefined;
  if (parsed.answer == null) return typeof parsed.message === "string" ? parsed.message : undefined;
  if (typeof parsed.answer === "string") return parsed.answer;
  return jsonField(json, "answer");
}

/** A hosted API, or a family with no reasoning of its own, leaves these tags in the text. */
function withoutReasoning(content: string): string {
  const text = content.split("</think>").at(-1) ?? "";
  return text.split("<think>")[0] ?? "";
}

/** The `answer` of the last reply's first `finish` call, where the agent stops, or else that reply's text. */
export function lastReply({ messages }: Conversation): string {
  const { content, tool_calls: calls } = replySchema.parse(messages.findLast(({ role }) => role === "assistant") ?? {});
  const finish = calls?.find((call) => call.function.name === "finish");
  const given = finish && answerArgument(finish.function.arguments);
  return given?.trim() ? given : withoutReasoning(content ?? "");
}
