// A session's chains, as messages.
import type { Conversation } from "../../common/api.js";
import { type Chain, selectChains } from "../tree/chains.js";
import { withNotes } from "../tree/notes.js";
import { type ContentPart, contentParts } from "../turn/images.js";
import { inCallOrder, inWords, toChatMessage, wholeReply } from "../turn/messages.js";
import type { Message, ModelCall, Turn } from "../turn/types.js";
import type { SessionRecord, SessionStore } from "./store.js";

export function chainsOf(store: SessionStore, { id, settings }: SessionRecord, turns = store.turns(id)): Chain[] {
  return selectChains(
    turns,
    settings.call_rules.some(({ label }) => label === "subagent"),
  );
}

/** Those that become rows. */
export const trainedChains = (...given: Parameters<typeof chainsOf>): Chain[] =>
  chainsOf(...given).filter(({ own }) => own.size > 0);

export interface TranscriptEntry {
  readonly message: Message;
  /** The turn that sampled it, if this chain trains it. Null for examples, echoes and another chain's turns. */
  readonly turn: Turn | null;
}

/** A chain as the policy saw and wrote it. */
export interface Transcript extends Pick<ModelCall, "tools" | "templateArgs"> {
  readonly chain: Chain;
  readonly entries: readonly TranscriptEntry[];
}

const showsImages = ({ path }: Chain): boolean => path.some(({ images }) => images);

/** A message of the chain as text and images. A mark counts only where the model was shown an image for it. */
export const partsOf = ({ role, content }: Message, chain: Chain): ContentPart[] =>
  role !== "assistant" && showsImages(chain) ? contentParts(content) : [content];

/** With the notes that the model was shown, such as an output's schema. For a hosted API they stand for those fields. */
export const transcriptOf = (store: SessionStore, id: string, chain: Chain): Transcript =>
  transcribe(store, id, chain, withNotes);

function transcribe(store: SessionStore, id: string, chain: Chain, noted: typeof withNotes): Transcript {
  const calls = chain.path.map(({ index }) => store.call(id, index));
  const { tools = [], templateArgs = {} } = calls[0] ?? {};
  const entries = chain.path.flatMap((turn, at): TranscriptEntry[] => {
    const sent = calls[at]?.messages ?? [];
    const previous = chain.path[at - 1];
    // Results are sorted when a prompt's ids are extended. A root, and a hosted API, get them as they were sent.
    const seen = previous && turn.contextIds.length > 0 ? inCallOrder(sent, previous.reply) : sent;
    return [
      ...noted(seen, { ...calls[at], tools }, turn.keys, previous?.keys ?? {}).map((message) => ({
        message,
        turn: null,
      })),
      { message: wholeReply(turn.reply), turn: chain.own.has(turn) ? turn : null },
    ];
  });
  return { chain, entries, tools, templateArgs };
}

export function conversationOf(store: SessionStore, id: string, chain: Chain): Conversation {
  // A grader gets the agent's own words.
  const { entries, tools } = transcribe(store, id, chain, (messages) => messages);
  const hasMarks = showsImages(chain);
  const messages = entries.map(({ message }) => toChatMessage(hasMarks ? inWords(message) : message));
  const prompt = chain.path[0]?.contextIds.length ?? 0;
  const replies = chain.path.map(({ reply, promptLength }) => ({
    message: entries.findIndex(({ message }) => message.role === "assistant" && message.id === reply.id),
    start: promptLength - prompt,
  }));
  const last = chain.path.at(-1);
  const toolChoice = last ? store.call(id, last.index).toolChoice : "auto";
  const conversation = {
    kind: chain.kind,
    branch_reason: chain.branch?.reason ?? null,
    tools: [...tools],
    messages,
    ...(last?.reply.finishReason === "length" && { truncated: true as const }),
    ...(toolChoice !== "auto" && toolChoice !== "none" && { forced_call: true as const }),
  };
  return prompt > 0 ? { ...conversation, replies } : conversation;
}

/** It has no messages until the model has replied. */
export function mainConversation(store: SessionStore, session: SessionRecord): Conversation {
  const main = chainsOf(store, session).at(-1);
  return main
    ? conversationOf(store, session.id, main)
    : { kind: "main", branch_reason: null, tools: [], messages: [] };
}
