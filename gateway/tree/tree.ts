import { digestOf } from "../../common/digest.js";
import { wholeReply, withResultsInOrder } from "../turn/messages.js";
import type { AssistantMessage, Message, ModelCall, Turn, TurnKeys, Warning } from "../turn/types.js";
import { addTo, Echoes, joined, splitThought } from "./echoes.js";
import { afterEcho, afterMessage, emptyHistory, openingKey, settingsKey } from "./history.js";
import { KnownPath, type PathStart } from "./known-path.js";
import { type CallReader, Lineages } from "./lineage.js";

/** Where a request stands in the tree. */
export interface Placement {
  /** The deepest turn whose history and reply the request repeats. */
  readonly parent: Turn | null;
  /** The request's, with each reply of ours that it respelled put back. They are what the model is shown. */
  readonly messages: readonly Message[];
  /** Those after the parent's reply, or all of them. */
  readonly added: readonly Message[];
  readonly keys: Omit<TurnKeys, "echo">;
  /** The turns whose replies the request proves that the agent received, unless that was known. */
  readonly echoed: ReadonlySet<Turn>;
  readonly warnings: readonly Warning[];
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

/** A reply of ours, in the spelling that a request gave it. */
interface Respelling {
  readonly turn: Turn;
  /** How many of the request's messages it takes up. */
  readonly length: number;
  /** Those as one. */
  readonly echo: AssistantMessage;
  /** The agent's own message, which a dialect has joined to the reply that followed it. */
  readonly lead?: AssistantMessage;
}

/** One reply can come back as a message each for its reasoning, its text and its calls. */
const MAX_PARTS = 8;

/** Among equal replies, the one that the message names, or else the latest delivered. */
function chosen(equal: readonly Turn[] | undefined, message: AssistantMessage): Turn | undefined {
  if (!equal || equal.length <= 1) return equal?.[0];
  return (
    equal.find(({ reply }) => reply.id === message.id) ??
    equal.reduce((best, turn) => ((turn.delivery ?? -1) >= (best.delivery ?? -1) ? turn : best))
  );
}

/** The reply as we gave it, with its reasoning if the agent sent that in any way. */
function asGiven({ turn: { reply, sampled }, echo }: Respelling): AssistantMessage {
  // A hosted API can refuse reasoning in a field where the agent did not put it.
  if (sampled.ids.length === 0) return { ...echo, toolCalls: reply.toolCalls };
  const { id, content, reasoning, toolCalls } = wholeReply(reply);
  const isSent = echo.reasoning || splitThought(echo.content);
  return { role: "assistant", id, content, reasoning: isSent ? reasoning : "", toolCalls };
}

/** The append-only turns of one session, indexed by history. */
export class TurnTree {
  readonly turns: Turn[] = [];
  private readonly byEcho = new Map<string, Turn[]>();
  private readonly byCallId = new Map<string, Turn>();
  private readonly answered = new Set<string>();
  /** By the history before their request's last message. */
  private readonly byLead = new Map<string, Turn>();
  private readonly echoes = new Echoes(this.turns);
  private readonly lineages: Lineages;
  /** New whenever one echo comes to fit several turns. */
  private epoch = {};

  constructor(turns: Iterable<Turn>, read: CallReader) {
    this.lineages = new Lineages(this.turns, this.echoes, read);
    for (const turn of turns) this.add(turn);
  }

  add(turn: Turn): void {
    this.turns.push(turn);
    const { keys, reply } = turn;
    // Some agents put their stop sequence back.
    const restored = reply.stopSequence
      ? afterEcho(keys.history, { ...reply, content: reply.content + reply.stopSequence })
      : keys.echo;
    for (const echo of restored === keys.echo ? [restored] : [keys.echo, restored]) {
      if (this.byEcho.has(echo)) this.epoch = {};
      addTo(this.byEcho, echo, turn);
    }
    for (const { id } of reply.toolCalls) this.byCallId.set(id, turn);
    this.answered.add(keys.history);
    const beforeLast = keys.added.at(-2) ?? (turn.parent === null && emptyHistory(keys));
    if (beforeLast) this.byLead.set(beforeLast, turn);
    this.lineages.add(turn);
  }

  place(call: ModelCall): Placement {
    const { digestMemo: take = (digest, history, message) => digest(history, message) } = call;
    const known = call.memory?.(KnownPath);
    const tools = known?.toolsKey(call.tools) ?? settingsKey(call.tools);
    const templateArgs = settingsKey(call.templateArgs);
    const root = emptyHistory({ tools, templateArgs });
    const start = known?.find(this.epoch, root, call.messages);
    const echoed = new Set<Turn>();
    const messages = call.messages.slice(0, start?.length ?? 0);
    let parent = start?.parent ?? null;
    let history = parent?.keys.echo ?? root;
    let added: string[] = [];
    let isRespelled = false;
    let paired: ((result: Message) => Message) | undefined;
    /** How far it is sure to be placed the same in a later call, and whether that can still grow. */
    let settled: PathStart | undefined;
    let isSettled = known !== undefined;

    for (let at = messages.length; at < call.messages.length; at++) {
      const sent = call.messages[at] as Message;
      const message = paired?.(sent) ?? sent;
      let own: Turn | undefined;
      let respelling: Respelling | undefined;
      if (message.role === "assistant") {
        const equal = this.byEcho.get(take(afterEcho, history, message, at));
        const plain = chosen(equal, message);
        respelling = this.inParts(history, call.messages, at) ?? (plain ? undefined : this.respelled(history, message));
        own = respelling?.turn ?? plain;
        paired = respelling && this.echoes.pairing(respelling.echo, respelling.turn.reply);
        if (respelling) at += respelling.length - 1;
        isRespelled ||= respelling !== undefined;
        // A call id proves delivery even under an edited history, since only that reply held it.
        for (const { id } of message.toolCalls) {
          const issuer = this.byCallId.get(id) ?? this.echoes.issued(id)?.turn;
          if (issuer?.delivery === null) echoed.add(issuer);
          isSettled &&= issuer !== undefined;
        }
        isSettled &&= !respelling && equal?.length === 1 && own?.delivery !== null && echoed.size === 0;
        isSettled &&= (call.messages[at + 1]?.role ?? "assistant") !== "assistant";
        if (isSettled && own) settled = { parent: own, length: at + 1 };
      }
      if (respelling?.lead) messages.push(respelling.lead);
      messages.push(respelling ? asGiven(respelling) : message);
      if (own) {
        parent = own;
        history = own.keys.echo;
        added = [];
      } else {
        history = take(afterMessage, history, message, at);
        added.push(history);
      }
    }
    if (parent?.delivery === null) echoed.add(parent);

    const opening = start?.opening ?? openingKey(messages);
    // The opening ends with the first user's message, which the path must then hold.
    if (settled && (start || messages.slice(0, settled.length).some(({ role }) => role === "user")))
      known?.keep({ epoch: this.epoch, root, opening, messages: call.messages, ...settled });
    const following = messages.splice(messages.length - added.length);
    const lineage = this.lineages.of(call, { parent, added: following, keys: { opening, tools } });
    // Stores hold this digest, so these join it only when set.
    const shaping: unknown[] = call.outputFormat || call.prefill ? [call.outputFormat, call.prefill] : [];
    if (call.allowedTools) shaping.push(call.allowedTools);
    const request = digestOf([history, call.toolChoice, call.maxTokens, call.stop, call.label, ...shaping]);
    const outputFormat = call.outputFormat && settingsKey(call.outputFormat);
    const allowedTools = call.allowedTools && settingsKey(call.allowedTools);
    const shown = messages.concat(lineage.added);
    return {
      parent,
      // A reply that is put back has its calls as they were sampled, and not as they were echoed.
      messages: isRespelled ? withResultsInOrder(shown) : shown,
      added: lineage.added,
      keys: { tools, templateArgs, outputFormat, allowedTools, opening, added, history, request, ...lineage.keys },
      echoed,
      warnings: lineage.warnings,
    };
  }

  /** All its text must be ours, since the agent can have put a message of its own beside the reply. */
  private inParts(history: string, messages: readonly Message[], at: number): Respelling | undefined {
    if (messages[at + 1]?.role !== "assistant" || !this.answered.has(history)) return undefined;
    const parts: AssistantMessage[] = [];
    for (const message of messages.slice(at, at + MAX_PARTS)) {
      if (message.role !== "assistant") break;
      parts.push(message);
    }
    for (let length = parts.length; length > 1; length--) {
      const echo = joined(parts.slice(0, length));
      const turn = chosen(this.echoes.withSameContent(history, echo), echo);
      if (turn) return { turn, length, echo };
    }
    return undefined;
  }

  private respelled(history: string, echo: AssistantMessage): Respelling | undefined {
    if (!this.answered.has(history)) return this.afterLead(history, echo);
    const issuer = this.echoes.withSameIds(echo);
    const turn = issuer?.keys.history === history ? issuer : chosen(this.echoes.withSameContent(history, echo), echo);
    return turn && { turn, length: 1, echo };
  }

  /** For a request that ended with a message in the assistant's name. */
  private afterLead(history: string, message: AssistantMessage): Respelling | undefined {
    const asked = this.byLead.get(history);
    const end = asked ? message.content.trimEnd().length - asked.reply.content.trim().length : 0;
    if (end <= 0) return undefined;
    const lead = { ...joined([]), content: message.content.slice(0, end) };
    if (afterMessage(history, lead) !== asked?.keys.history) return undefined;
    const found = this.respelled(asked.keys.history, { ...message, content: message.content.slice(end) });
    return found && { lead, ...found };
  }
}
