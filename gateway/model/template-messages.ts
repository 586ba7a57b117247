// Puts messages into the shape that a template takes.

import { parseObjectExactly } from "../../common/spellings.js";
import type { AssistantMessage, Message } from "../turn/types.js";
import type { Family } from "./families/family.js";

/** Where templates differ in what they accept. */
export interface Habits {
  readonly argumentsAsText: boolean;
  /** It shows a reply's calls only if its content is null, and not if that is empty. */
  readonly wantsNullContent: boolean;
  readonly showsResults: boolean;
  /** A call that has both text and reasoning. */
  readonly takesAllInOneReply: boolean;
  readonly takesSystem: boolean;
  readonly takesTwoUsers: boolean;
  readonly takesUserAfterResult: boolean;
}

type Fields = Record<string, unknown>;

/** Text that the template would reject in a message of its own joins the message before it. */
function inAcceptedRoles(messages: readonly Message[], habits: Habits): Message[] {
  const accepted: Message[] = [];
  for (const given of messages) {
    const asUser = (given.role === "system" && !habits.takesSystem) || (given.role === "tool" && !habits.showsResults);
    const message: Message = asUser ? { role: "user", content: given.content } : given;
    const last = accepted.at(-1);
    const joins =
      (last?.role === "user" && !habits.takesTwoUsers) || (last?.role === "tool" && !habits.takesUserAfterResult);
    if (last && joins && message.role === "user")
      accepted[accepted.length - 1] = { ...last, content: `${last.content}\n\n${message.content}` };
    else accepted.push(message);
  }
  return accepted;
}

export function forTemplate(messages: readonly Message[], family: Family, habits: Habits): Fields[] {
  const shownIds = new Map<string, string>();
  let callsBefore = 0;

  const reply = ({ role, content, reasoning, toolCalls }: AssistantMessage): Fields => {
    const calls = toolCalls.map((call) => {
      const id = family.promptCallId ? (call.modelId ?? family.promptCallId(call, callsBefore)) : call.id;
      callsBefore++;
      shownIds.set(call.id, id);
      const args = (habits.argumentsAsText ? undefined : parseObjectExactly(call.arguments)) ?? call.arguments;
      return { id, type: "function", function: { name: call.name, arguments: args } };
    });
    const showsReasoning = reasoning && (habits.takesAllInOneReply || !content || calls.length === 0);
    return {
      role,
      content: !content && calls.length > 0 && habits.wantsNullContent ? null : content,
      ...(showsReasoning && { reasoning_content: reasoning, thinking: reasoning }),
      ...(calls.length > 0 && { tool_calls: calls }),
    };
  };

  return inAcceptedRoles(messages, habits).map((message) => {
    if (message.role === "assistant") return reply(message);
    return {
      role: message.role,
      content: message.content,
      ...(message.name !== undefined && { name: message.name }),
      ...(message.role === "tool" && { tool_call_id: shownIds.get(message.toolCallId) ?? message.toolCallId }),
    };
  });
}
