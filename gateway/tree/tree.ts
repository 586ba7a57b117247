import { digestOf } from "../../common/digest.js";
import type { AssistantMessage, Message, ModelCall, Turn, TurnKeys } from "../turn/types.js";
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

type StoredCall = Pick<ModelCall, "messages" | "instructionsLength">;

/** The conversation that ends with this turn's reply. Its `instructions` are left out, as they last for one call. */
export function conversationTo(turns: readonly Turn[], leaf: Turn, read: (turn: Turn) => StoredCall): Message[] {
  const [first, ...rest] = pathTo(turns, leaf).flatMap((turn) => [...read(turn).messages, turn.reply]);
  const { instructionsLength } = read(leaf);
  if (!first || instructionsLength === 0) return first ? [first, ...rest] : [];
  // Other system text follows the instructions after a newline.
  const others =
    first.content.length > instructionsLength
      ? [{ ...first, content: first.content.slice(instructionsLength + 1) }]
      : [];
  return [...others, ...rest];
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
    const { keys, reply } = turn;
    // Some agents put their stop sequence back.
    const restored = reply.stopSequence
      ? afterEcho(keys.history, { ...reply, content: reply.content + reply.stopSequence })
      : keys.echo;
    for (const echo of new Set([keys.echo, restored])) this.byEcho.set(echo, [...(this.byEcho.get(echo) ?? []), turn]);
    for (const { id } of turn.reply.toolCalls) this.byCallId.set(id, turn);
  }

  place(call: ModelCall): Placement {
    const { digestMemo: take = (digest, history, message) => digest(history, message) } = call;
    const tools = settingsKey(call.tools);
    const templateArgs = settingsKey(call.templateArgs);
    const echoed = new Set<Turn>();
    let history = digestOf([tools, templateArgs]);
    let parent: Turn | null = null;
    let added: string[] = [];

    call.messages.forEach((message, at) => {
      const own = message.role === "assistant" && this.echoedBy(take(afterEcho, history, message, at), message);
      if (own) {
        parent = own;
        history = own.keys.echo;
        added = [];
      } else {
        history = take(afterMessage, history, message, at);
        added.push(history);
      }
      // A call id proves delivery even under an edited history, since only that reply held it.
      for (const { id } of message.role === "assistant" ? message.toolCalls : []) {
        const issuer = this.byCallId.get(id);
        if (issuer) echoed.add(issuer);
      }
    });
    if (parent) echoed.add(parent);

    // Stores hold this digest, so these join it only when set.
    const shaping = call.outputFormat || call.prefill ? [call.outputFormat, call.prefill] : [];
    const request = digestOf([history, call.toolChoice, call.maxTokens, call.stop, call.label, ...shaping]);
    const outputFormat = call.outputFormat && settingsKey(call.outputFormat);
    return {
      parent,
      added: call.messages.slice(call.messages.length - added.length),
      keys: { tools, templateArgs, outputFormat, opening: openingKey(call.messages), added, history, request },
      echoed,
    };
  }

  /** Among equal texts, the one that the message names, or else the latest delivered. */
  private echoedBy(echo: string, message: AssistantMessage): Turn | undefined {
    const equal = this.byEcho.get(echo);
    if (equal?.length === 1) return equal[0];
    return (
      equal?.find(({ reply }) => reply.id === message.id) ??
      equal?.reduce((best, turn) => ((turn.delivery ?? -1) >= (best.delivery ?? -1) ? turn : best))
    );
  }
}
