import { digestOf } from "../../src/shared/digest.js";
import type { Branch, Conversation, Message, ModelCall, Turn, TurnKeys } from "../types.js";
import { afterEcho, afterMessage, openingKey, settingsKey } from "./history.js";

/** Where a request stands in the tree. */
export interface Placement {
  /** The deepest turn whose history and reply the request repeats. */
  readonly parent: Turn | null;
  /** The messages after that reply, or all of them. */
  readonly added: readonly Message[];
  readonly keys: Omit<TurnKeys, "echo">;
  /** The turns whose replies the request proves that the agent received. */
  readonly echoed: ReadonlySet<Turn>;
}

export function pathTo(turns: readonly Turn[], leaf: Turn): Turn[] {
  const path: Turn[] = [];
  for (let turn: Turn | undefined = leaf; turn; turn = turn.parent === null ? undefined : turns[turn.parent])
    path.push(turn);
  return path.reverse();
}

/** The append-only turns of one session, indexed by history. */
export class TurnTree {
  readonly turns: Turn[] = [];
  private readonly byEcho = new Map<string, Turn[]>();
  private readonly byCallId = new Map<string, Turn>();

  constructor(turns: Iterable<Turn> = []) {
    for (const turn of turns) this.add(turn);
  }

  add(turn: Turn): void {
    this.turns.push(turn);
    this.byEcho.set(turn.keys.echo, [...(this.byEcho.get(turn.keys.echo) ?? []), turn]);
    for (const { id } of turn.reply.toolCalls) this.byCallId.set(id, turn);
  }

  place(call: ModelCall): Placement {
    const tools = settingsKey(call.tools);
    const templateArgs = settingsKey(call.templateArgs);
    const echoed = new Set<Turn>();
    let history = digestOf([tools, templateArgs]);
    let parent: Turn | null = null;
    let added: string[] = [];

    for (const message of call.messages) {
      const own = message.role === "assistant" ? this.latestReply(afterEcho(history, message)) : undefined;
      if (own) {
        parent = own;
        history = own.keys.echo;
        added = [];
      } else {
        history = afterMessage(history, message);
        added.push(history);
      }
      // A call id proves delivery even under an edited history, since only that reply held it.
      for (const { id } of message.role === "assistant" ? message.toolCalls : []) {
        const issuer = this.byCallId.get(id);
        if (issuer) echoed.add(issuer);
      }
    }
    if (parent) echoed.add(parent);

    const request = digestOf([history, call.toolChoice, call.maxTokens]);
    return {
      parent,
      added: call.messages.slice(call.messages.length - added.length),
      keys: { tools, templateArgs, opening: openingKey(call.messages), added, history, request },
      echoed,
    };
  }

  /** How a turn at this place differs from those already there, and above all from the delivered ones. */
  explain({ parent, keys }: Placement, { messages }: Conversation): Branch | null {
    const stored = this.turns.filter((turn) => turn.parent === (parent?.index ?? null));
    const delivered = stored.filter((turn) => turn.delivery !== null);
    const siblings = delivered.length > 0 ? delivered : stored;
    if (siblings.length === 0) return null;

    const answered = new Set(siblings.map((turn) => turn.keys.history));
    if (answered.has(keys.history)) return { reason: "resampled", detail: "the same history was sent again" };

    if (!parent) {
      const related = siblings.filter((turn) => turn.keys.opening === keys.opening);
      if (related.length === 0) return { reason: "new_conversation", detail: "the opening messages are new" };
      if (related.every((turn) => turn.keys.tools !== keys.tools))
        return { reason: "tools_changed", detail: "the tool list differs" };
      if (related.every((turn) => turn.keys.templateArgs !== keys.templateArgs))
        return { reason: "template_args_changed", detail: "the template arguments differ" };
    }

    const seen = new Set(siblings.flatMap((turn) => turn.keys.added));
    const shared = keys.added.findLastIndex((key) => seen.has(key)) + 1;
    const at = messages.length - keys.added.length + shared;
    const role = messages[at]?.role;
    if (!role) return { reason: "history_edited", detail: `the history was cut to ${at} messages` };
    if (!answered.has(keys.added[shared - 1] ?? parent?.keys.echo ?? ""))
      return { reason: "history_edited", detail: `messages[${at}] (${role}) differs from what was sent before` };
    return role === "assistant"
      ? { reason: "reply_edited", detail: `messages[${at}] is not the reply that was sampled there` }
      : { reason: "reply_dropped", detail: `messages[${at}] (${role}) stands where a reply was sampled` };
  }

  private latestReply(echo: string): Turn | undefined {
    return this.byEcho
      .get(echo)
      ?.reduce((best, turn) => ((turn.delivery ?? -1) >= (best.delivery ?? -1) ? turn : best));
  }
}
