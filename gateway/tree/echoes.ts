// Knows a reply of ours in the other spellings that agents give it. None of these digests is stored.
import { digestOf } from "../../common/digest.js";
import { tryParseBounded } from "../../common/json.js";
import { wholeReply, wholeText } from "../turn/messages.js";
import type { AssistantMessage, Message, Reply, ToolCall, Turn } from "../turn/types.js";
import { settingsKey } from "./history.js";

const THOUGHT_OPENING = /^\s*(?:<([\w:]{0,16}(?:think|thought|reason)\w{0,16})>|\[(THINK)\])/i;
/** This many hex digits from either end of an id of ours tell which it is. */
const MARK_LENGTH = 8;
const MAX_ID_LENGTH = 200;

/** Reasoning at the start of a text, and what follows it. Some templates write the opening tag themselves. */
export function splitThought(content: string): { thought: string; rest: string } | undefined {
  const [opening = "", tag = "think", bracketed] = THOUGHT_OPENING.exec(content) ?? [];
  const closing = bracketed ? `[/${bracketed}]` : `</${tag}>`;
  const end = content.indexOf(closing, opening.length);
  if (end < 0) return undefined;
  return { thought: content.slice(opening.length, end).trim(), rest: content.slice(end + closing.length).trim() };
}

/** JSON counts by its value. */
function textKey(text: string): string {
  const trimmed = text.trim();
  const value = /^[[{]/.test(trimmed) ? tryParseBounded(trimmed) : undefined;
  return settingsKey(value ?? trimmed);
}

/** The text alone, and with its reasoning, whether that stands beside the text or inside it. */
function wordings(content: string, reasoning: string): string[] {
  const text = textKey(content);
  const inline = splitThought(content);
  return [
    ...(reasoning ? [digestOf([reasoning.trim(), text])] : []),
    ...(inline ? [digestOf([inline.thought, textKey(inline.rest)])] : []),
    digestOf(["", text]),
  ];
}

function textsOf(reply: Reply): string[] {
  const { content, prefill, stopSequence } = reply;
  // A dialect joins two blocks of text with a newline.
  const texts = prefill ? [content, wholeText(reply), `${prefill}\n${content}`] : [content];
  return stopSequence ? [...texts, ...texts.map((text) => text + stopSequence)] : texts;
}

const idsKey = (calls: readonly ToolCall[]): string => digestOf(calls.map(({ id }) => id).sort());
const callsKey = (calls: readonly ToolCall[]): string =>
  digestOf(calls.map(({ name, arguments: text }) => [name, textKey(text || "{}")]));

function marksOf(id: string): string[] {
  const plain = id
    .slice(0, MAX_ID_LENGTH)
    .toLowerCase()
    .replace(/[^a-z0-9]/g, "");
  const digits = plain.split("call").at(-1) ?? "";
  return digits.length < MARK_LENGTH ? [] : [digits.slice(0, MARK_LENGTH), digits.slice(-MARK_LENGTH)];
}

/** The messages that an agent made of one reply, as one. */
export function joined(parts: readonly AssistantMessage[]): AssistantMessage {
  return {
    role: "assistant",
    id: parts.find(({ id }) => id)?.id,
    content: parts.map(({ content }) => content).join(""),
    reasoning: parts.map(({ reasoning }) => reasoning).join(""),
    toolCalls: parts.flatMap(({ toolCalls }) => toolCalls),
  };
}

/** It indexes turns only once it is asked, so an agent that echoes plainly pays nothing for it. */
export class Echoes {
  private indexed = 0;
  private readonly byMark = new Map<string, { readonly turn: Turn; readonly call: ToolCall }>();
  private readonly byForm = new Map<string, Turn[]>();

  constructor(private readonly turns: readonly Turn[]) {}

  /** The call of ours that this id was made from: by dropping characters, cutting it, or adding to it. */
  issued(id: string): { readonly turn: Turn; readonly call: ToolCall } | undefined {
    this.catchUp();
    return marksOf(id).flatMap((mark) => this.byMark.get(mark) ?? [])[0];
  }

  /** The message's calls as we made them, if its ids show which each one is. */
  private issuedCalls({ toolCalls }: AssistantMessage): ToolCall[] | undefined {
    const calls = toolCalls.flatMap(({ id }) => this.issued(id)?.call ?? []);
    return calls.length > 0 && calls.length === toolCalls.length ? calls : undefined;
  }

  /** The turn whose calls the message has by their ids: all of them, and no others. */
  withSameIds(message: AssistantMessage): Turn | undefined {
    const calls = this.issuedCalls(message);
    const turn = calls?.[0] && this.issued(calls[0].id)?.turn;
    return turn && idsKey(turn.reply.toolCalls) === idsKey(calls) ? turn : undefined;
  }

  /** The turns whose reply says and does the same, oldest first. `scope` is the key of their history or of their task. */
  withSameContent(scope: string, message: AssistantMessage): readonly Turn[] {
    this.catchUp();
    const issued = this.issuedCalls(message);
    const texts = wordings(message.content, message.reasoning);
    for (const calls of [...(issued ? [idsKey(issued)] : []), callsKey(message.toolCalls)])
      for (const text of texts) {
        const found = this.byForm.get(scope + text + calls);
        if (found) return found;
      }
    return [];
  }

  /** Gives the results that follow an echo the ids that we issued. Equal ids are paired in order. */
  pairing(echo: AssistantMessage, { toolCalls }: Reply): (result: Message) => Message {
    const issued = this.issuedCalls(echo);
    const ours = issued && idsKey(issued) === idsKey(toolCalls) ? issued : toolCalls;
    const waiting = new Map<string, string[]>();
    for (const [at, { id }] of [...echo.toolCalls.entries()].reverse()) addTo(waiting, id, ours[at]?.id ?? id);
    return (result) => {
      const toolCallId = result.role === "tool" && waiting.get(result.toolCallId)?.pop();
      return toolCallId ? { ...result, toolCallId } : result;
    };
  }

  private catchUp(): void {
    for (; this.indexed < this.turns.length; this.indexed++) {
      const turn = this.turns[this.indexed] as Turn;
      const { reply, keys } = turn;
      for (const call of reply.toolCalls) for (const mark of marksOf(call.id)) this.byMark.set(mark, { turn, call });
      const texts = new Set(textsOf(reply).flatMap((text) => wordings(text, reply.reasoning)));
      const whole = reply.prefillAsRead && wholeReply(reply);
      if (whole) for (const text of wordings(whole.content, whole.reasoning)) texts.add(text);
      for (const calls of new Set([idsKey(reply.toolCalls), callsKey(reply.toolCalls)]))
        for (const scope of keys.task ? [keys.history, keys.task] : [keys.history])
          for (const text of texts) addTo(this.byForm, scope + text + calls, turn);
    }
  }
}

export function addTo<T>(lists: Map<string, T[]>, key: string, item: T): void {
  const list = lists.get(key);
  if (list) list.push(item);
  else lists.set(key, [item]);
}
