import { withImagesNamed } from "./images.js";
import type { AssistantMessage, Message, Reply } from "./types.js";

/** A message in the Chat Completions shape. `forApi` adds what only a hosted API needs. */
export function toChatMessage(message: Message, forApi = false): Record<string, unknown> {
  const { role, content } = message;
  if (message.role === "tool") return { role, content, tool_call_id: message.toolCallId };
  if (message.role !== "assistant") return { role, content, ...(message.name !== undefined && { name: message.name }) };
  const calls = message.toolCalls.map(({ id, name, arguments: text, extra }) => ({
    id,
    type: "function",
    function: { name, arguments: text },
    ...(forApi && extra != null && { extra_content: extra }),
  }));
  return {
    role,
    content: content || (calls.length > 0 ? null : ""),
    ...(message.reasoning && { reasoning_content: message.reasoning }),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}

/** Only for a session that shows images. In any other, what looks like a mark is the agent's own text. */
export const inWords = (message: Message): Message =>
  message.role === "assistant" ? message : { ...message, content: withImagesNamed(message.content) };

/** Sorts the results that follow a reply, since templates pair them with its calls by position. */
export function inCallOrder(following: readonly Message[], { toolCalls }: AssistantMessage): Message[] {
  const places = new Map(toolCalls.map(({ id }, at) => [id, at]));
  const placeOf = (message: Message): number =>
    places.get(message.role === "tool" ? message.toolCallId : "") ?? places.size;
  const firstOther = following.findIndex(({ role }) => role !== "tool");
  const results = firstOther < 0 ? following : following.slice(0, firstOther);
  return [...results.toSorted((a, b) => placeOf(a) - placeOf(b)), ...following.slice(results.length)];
}

/** Some agents list results as they finish. */
export function withResultsInOrder(messages: readonly Message[]): readonly Message[] {
  const hasTwoResults = messages.some(({ role }, at) => role === "tool" && messages[at + 1]?.role === "tool");
  if (!hasTwoResults) return messages;
  const starts = messages.flatMap(({ role }, at) => (role === "assistant" || at === 0 ? [at] : []));
  return starts.flatMap((start, at) => {
    const [head, ...following] = messages.slice(start, starts[at + 1]) as [Message, ...Message[]];
    return [head, ...(head.role === "assistant" ? inCallOrder(following, head) : following)];
  });
}

/** A reply's text as the agent has it, after the start that it wrote. */
export function wholeText({ prefill = "", content }: Reply): string {
  return prefill + content;
}

/** A reply as the model read it: its prefill is a part of its text, its reasoning or its call. */
export function wholeReply(reply: Reply): Reply {
  if (!reply.prefill) return reply;
  const { prefill, prefillAsRead: start = { content: prefill, reasoning: "" }, ...rest } = reply;
  return { ...rest, content: start.content + rest.content, reasoning: start.reasoning + rest.reasoning };
}

/** In all that a digest reads. */
export function isSameMessage(a: Message, b: Message): boolean {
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
