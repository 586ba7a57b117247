// Starts a reply with the agent's own text.
import type { Conversation, Message } from "../turn/types.js";
import type { Model } from "./model.js";
import { callingReply, MARK, PROBE_TOOLS, resultFor, said, TEXT_REPLY } from "./probes.js";
import { after } from "./seam.js";

export interface Prefill {
  /** Puts it at the end of a text that ends with the generation prompt. */
  addTo(prompt: string): string;
  /** Puts the reply's reader into the state that this text leaves the model in. */
  readonly toRead: string;
  /** Whether the generation prompt has opened reasoning. */
  readonly startsInReasoning: boolean;
}

/** Any word tells a reader that the text has begun. The real one could look like the start of a call. */
const SOME_TEXT = "text";

/** A prefill that starts with a marker, such as <think>, is in the model's own format. */
export const openerOf = ({ family }: Model, prefill: string): string | undefined =>
  family.markers.find((marker) => prefill.startsWith(marker));

export function placePrefill(model: Model, prefill: string, conversation: Conversation, now: Date): Prefill {
  const { family, template } = model;
  const { shield } = template;
  // After a result, some templates have another generation prompt, or none.
  const call = callingReply({});
  const followsResult = conversation.messages.at(-1)?.role === "tool";
  const history = followsResult ? [said("user"), call, resultFor(call)] : [said("user")];
  const tools = conversation.tools.length > 0 ? PROBE_TOOLS : [];
  const afterHistory = (...rest: Message[]): string => {
    const { templateArgs } = conversation;
    const text = template.render({ messages: [...history, ...rest], tools, templateArgs }, now);
    return after(text, followsResult ? MARK.result : MARK.user) ?? "";
  };
  const generationPrompt = afterHistory();
  const startsInReasoning = family.opensReasoning(generationPrompt);

  const opener = openerOf(model, prefill);
  if (opener) {
    const rest =
      startsInReasoning && family.opensReasoning(opener) ? prefill.slice(opener.length).trimStart() : prefill;
    const text = family.markers.reduce((kept, marker) => kept.replaceAll(shield(marker), () => marker), shield(rest));
    return { addTo: (prompt) => prompt + text, toRead: text, startsInReasoning };
  }

  // The template shows what stands before a last reply's text, such as a channel's name or empty reasoning.
  const [beforeText = "", afterText] = afterHistory(TEXT_REPLY).split(MARK.assistant);
  const goesOn = beforeText.startsWith(generationPrompt);
  const shown = goesOn ? beforeText.slice(generationPrompt.length) : "";
  const opening = shown.trim() || !startsInReasoning ? shown : family.reasoningClose;
  // A generation prompt can start reasoning that a written reply does not have.
  const replaces = !goesOn && afterText !== undefined && !family.opensReasoning(beforeText);
  const opened = (prompt: string): string =>
    replaces && prompt.endsWith(generationPrompt)
      ? prompt.slice(0, -generationPrompt.length) + beforeText
      : prompt + opening;
  return { addTo: (prompt) => opened(prompt) + shield(prefill), toRead: opening + SOME_TEXT, startsInReasoning };
}
