// Puts messages into the shape that a template takes.
import { parseObjectExactly } from "../../common/spellings.js";
import type { AssistantMessage, Message } from "../turn/types.js";
import type { Family } from "./families/family.js";
import type { Habits } from "./habits.js";
import { dumps } from "./jinja/printing.js";
import { fromJson, Shielded } from "./jinja/values.js";
import { contentWithImages, type ImageForm, withImagesMoved } from "./template-images.js";

type Fields = Record<string, unknown>;

interface Writer {
  readonly family: Family;
  readonly shield: (text: string) => string;
  /** Without it, the mark of an image is only text. */
  readonly images: ImageForm | undefined;
}

/** Each call becomes a reply of its own, followed by its result. */
function oneCallAtATime(messages: readonly Message[]): Message[] {
  const ordered: Message[][] = [];
  const byCall = new Map<string, Message[]>();
  for (const message of messages) {
    const ofItsCall = message.role === "tool" ? byCall.get(message.toolCallId) : undefined;
    if (message.role !== "tool") byCall.clear();
    if (ofItsCall) ofItsCall.push(message);
    else if (message.role !== "assistant" || message.toolCalls.length < 2) ordered.push([message]);
    else
      for (const [at, call] of message.toolCalls.entries()) {
        const group = [{ ...message, ...(at > 0 && { content: "", reasoning: "" }), toolCalls: [call] }];
        ordered.push(group);
        byCall.set(call.id, group);
      }
  }
  return ordered.flat();
}

/** What the template would drop or refuse in its own role is the user's text, or joins the message before it. */
function inAcceptedRoles(messages: readonly Message[], habits: Habits): Message[] {
  const accepted: Message[] = [];
  let isLate = false;
  for (const given of messages) {
    isLate ||= given.role !== "system";
    const asUser =
      given.role === "system"
        ? !habits.takesSystem || (isLate && !habits.takesLateSystem)
        : given.role === "tool" && !habits.showsResults;
    const message: Message = asUser ? { role: "user", content: given.content } : given;
    const last = accepted.at(-1);
    const joins =
      message.role === "user"
        ? (last?.role === "user" && !habits.takesTwoUsers) || (last?.role === "tool" && !habits.takesUserAfterResult)
        : !isLate && !habits.takesTwoSystems;
    if (last && joins) accepted[accepted.length - 1] = { ...last, content: `${last.content}\n\n${message.content}` };
    else accepted.push(message);
  }
  return habits.keepsSystemAfterResult || accepted.at(-1)?.role !== "tool" ? accepted : withSystemInLastUser(accepted);
}

/** Where the template itself put it while that message was the last. */
function withSystemInLastUser(messages: Message[]): Message[] {
  const [system, ...rest] = messages;
  const at = rest.findLastIndex(({ role }) => role === "user");
  const user = rest[at];
  if (system?.role !== "system" || !user) return messages;
  return rest.with(at, { ...user, content: `${system.content}\n\n${user.content}` });
}

/** Arguments that are no JSON object can come in a history that another model wrote. */
const asObject = (text: string): Fields => parseObjectExactly(text) ?? (text.trim() ? { arguments: text } : {});

function argumentsFor(text: string, habits: Habits): unknown {
  if (habits.argumentsAsText) return text;
  return habits.takesAnyArguments ? (parseObjectExactly(text) ?? text) : asObject(text);
}

/** A reply as the model writes it, for a template that does not show calls. */
function withCalls({ content, toolCalls }: AssistantMessage, { family, shield }: Writer): Shielded {
  // Shielded as values, since JSON text can hide a token behind escapes.
  const calls = toolCalls.map((call) => ({
    name: shield(call.name),
    arguments: dumps(fromJson(asObject(call.arguments), shield)),
  }));
  const written =
    family.writeCalls?.(calls) ??
    calls.map((call) => `{"name": ${JSON.stringify(call.name)}, "arguments": ${call.arguments}}`).join("\n");
  return new Shielded(content ? `${shield(content)}\n${written}` : written);
}

function contentOf(reply: AssistantMessage, habits: Habits, writer: Writer): unknown {
  if (reply.toolCalls.length === 0) return reply.content || habits.emptyReply;
  if (!habits.showsCalls) return withCalls(reply, writer);
  return (habits.takesTextWithCalls && reply.content) || (habits.wantsNullContent ? null : "");
}

export function forTemplate(messages: readonly Message[], habits: Habits, writer: Writer): Fields[] {
  const { family, images, shield } = writer;
  const shownCalls = new Map<string, { id: string; name: string }>();
  let callsBefore = 0;
  const inParts = (text: unknown): unknown =>
    habits.wantsParts && !Array.isArray(text) ? [{ type: "text", text }] : text;

  const reply = (message: AssistantMessage): Fields => {
    const calls = message.toolCalls.map((call) => {
      const id = family.promptCallId ? (call.modelId ?? family.promptCallId(call, callsBefore)) : call.id;
      callsBefore++;
      shownCalls.set(call.id, { id, name: call.name });
      return { id, type: "function", function: { name: call.name, arguments: argumentsFor(call.arguments, habits) } };
    });
    const reasoning = habits.takesAllInOneReply || !message.content || calls.length === 0 ? message.reasoning : "";
    return {
      role: message.role,
      content: inParts(contentOf(message, habits, writer)),
      ...((reasoning || habits.wantsReasoning) && { reasoning_content: reasoning, thinking: reasoning }),
      ...(reasoning && habits.reasoningField && { [habits.reasoningField]: reasoning }),
      ...(calls.length > 0 && habits.showsCalls && { tool_calls: calls }),
    };
  };

  const placed = images ? withImagesMoved(messages, images) : messages;
  return inAcceptedRoles(habits.takesParallelCalls ? placed : oneCallAtATime(placed), habits).map((message) => {
    if (message.role === "assistant") return reply(message);
    const call = message.role === "tool" ? shownCalls.get(message.toolCallId) : undefined;
    const name = message.name ?? call?.name;
    return {
      role: message.role,
      content: inParts(images ? contentWithImages(message, images, shield) : message.content),
      ...(name !== undefined && { name }),
      ...(message.role === "tool" && { tool_call_id: call?.id ?? message.toolCallId }),
    };
  });
}
