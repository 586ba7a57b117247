// Starts a reply with the agent's own text.
import type { Conversation, Message } from "../turn/types.js";
import type { Model } from "./model.js";
import { MARK, said, TEXT_REPLY } from "./probes.js";
import { after } from "./seam.js";

export interface Prefill {
  /** What follows the generation prompt. */
  readonly text: string;
  /** Puts the reply's reader into the state that this text leaves the model in. */
  readonly toRead: string;
  /** Whether the generation prompt has opened reasoning. */
  readonly startsInReasoning: boolean;
}

/** Any word tells a reader that the text has begun. The real one could look like the start of a call. */
const SOME_TEXT = "text";

export function placePrefill(model: Model, prefill: string, { templateArgs }: Conversation, now: Date): Prefill {
  const { family, template, tokenizer, specialTokens } = model;
  const afterUser = (...rest: Message[]): string =>
    after(template.render({ messages: [said("user"), ...rest], tools: [], templateArgs }, now), MARK.user) ?? "";
  const shield = (text: string): string => (specialTokens === "text" ? tokenizer.shield(text) : text);
  const generationPrompt = afterUser();
  const startsInReasoning = family.opensReasoning(generationPrompt);

  // One that starts with a marker, such as <think>, is in the model's own format.
  const opener = family.markers.find((marker) => prefill.startsWith(marker));
  if (opener) {
    const rest =
      startsInReasoning && family.opensReasoning(opener) ? prefill.slice(opener.length).trimStart() : prefill;
    const text = family.markers.reduce((kept, marker) => kept.replaceAll(shield(marker), () => marker), shield(rest));
    return { text, toRead: text, startsInReasoning };
  }

  // The template shows what stands before a last reply's text, such as a channel's name or empty reasoning.
  const [beforeText = ""] = afterUser(TEXT_REPLY).split(MARK.assistant, 1);
  const shown = beforeText.startsWith(generationPrompt) ? beforeText.slice(generationPrompt.length) : "";
  const opening = shown.trim() || !startsInReasoning ? shown : family.reasoningClose;
  return { text: opening + shield(prefill), toRead: opening + SOME_TEXT, startsInReasoning };
}
