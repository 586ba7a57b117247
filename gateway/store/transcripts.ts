// A session's chains, as messages.
import type { Conversation } from "../../src/shared/api.js";
import { toChatMessage } from "../chat-messages.js";
import { type Chain, selectChains } from "../tree/chains.js";
import type { SessionRecord, SessionStore } from "./store.js";

export function chainsOf(store: SessionStore, { id, settings }: SessionRecord): Chain[] {
  return selectChains(
    store.turns(id),
    settings.call_rules.some(({ label }) => label === "subagent"),
  );
}

export function conversationOf(store: SessionStore, id: string, { kind, path, branch }: Chain): Conversation {
  const calls = path.map(({ index }) => store.call(id, index));
  const messages = path
    .flatMap(({ reply }, at) => [...(calls[at]?.messages ?? []), reply])
    .map((message) => toChatMessage(message));
  return { kind, branch_reason: branch?.reason ?? null, tools: [...(calls[0]?.tools ?? [])], messages };
}
