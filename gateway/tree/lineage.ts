// Relates a call to the turns that it does not extend: those of the agent that handed over to it.
import type { AssistantMessage, Conversation, Message, ModelCall, Turn, TurnKeys, Warning } from "../turn/types.js";
import { type Echoes, splitThought } from "./echoes.js";
import { carriesOn, isCheck, isNextStep, isWork, quotes, takesOver } from "./handoffs.js";
import { afterMessage } from "./history.js";

/** Reads back the messages that a turn added and, for a root, its tools. */
export type CallReader = (turn: Turn) => Partial<Conversation> & Pick<Conversation, "messages">;

const SIDE_CALL: Warning = {
  code: "side_call_assumed",
  detail:
    "a call under other instructions or tools was not taken for the conversation's next step, so graders do not read its reply",
};

export interface Lineage {
  readonly keys: Pick<TurnKeys, "task" | "follows" | "isCheck">;
  /** The messages that the call added. After a handoff they have the earlier agents' reasoning. */
  readonly added: readonly Message[];
  readonly warnings: readonly Warning[];
}

/** What the tree has found out about a call. */
interface Position {
  readonly parent: Turn | null;
  readonly added: readonly Message[];
  readonly keys: Pick<TurnKeys, "opening" | "tools">;
}

function withReasoning(message: AssistantMessage, { reply, sampled }: Turn): AssistantMessage {
  // A hosted API can refuse reasoning that the agent did not send.
  if (!reply.reasoning || sampled.ids.length === 0) return message;
  const inline = splitThought(message.content);
  if (inline && inline.thought !== reply.reasoning.trim()) return message;
  return { ...message, content: inline?.rest ?? message.content, reasoning: message.reasoning || reply.reasoning };
}

/** Whether a pipeline has put the turn's answer into the last of these messages. Its own task can hold it by chance. */
function isQuoted(
  { keys, reply }: Turn,
  messages: readonly Message[],
  task: string | undefined,
  taskLength: number,
): boolean {
  if (keys.task === task && messages.length <= taskLength) return false;
  const last = messages.at(-1);
  return last?.role === "user" && quotes(last.content, reply.content.trim());
}

export class Lineages {
  private readonly tasks = new Set<string | undefined>();

  constructor(
    private readonly turns: readonly Turn[],
    private readonly echoes: Echoes,
    private readonly read: CallReader,
  ) {}

  add({ keys }: Turn): void {
    this.tasks.add(keys.task);
  }

  of(call: ModelCall, { parent, added, keys }: Position): Lineage {
    const { task, length } = parent ? { task: parent.keys.task, length: 0 } : this.taskOf(added);
    const lineage = (follows?: Turn, messages = added, warnings: Warning[] = []): Lineage => ({
      keys: { task, follows: follows?.index, isCheck: isCheck(call) || undefined },
      added: messages,
      warnings,
    });
    if (call.label !== null) return lineage();

    const isOthers = (turn: Turn | undefined): turn is Turn =>
      turn !== undefined && (turn.keys.opening !== keys.opening || turn.keys.tools !== keys.tools);
    const sources = this.sourcesOf(added, length, task);
    const at = sources.findLastIndex((turn) => turn !== undefined);
    const repeated = sources[at];
    const open = this.unanswered((repeated ?? parent)?.index ?? -1);
    const restored = (): Message[] =>
      added.map((message, nth) => {
        const source = sources[nth];
        // The reasoning can be in the message before it.
        const isWhole = message.role === "assistant" && added[nth - 1]?.role !== "assistant";
        return isWhole && isOthers(source) && source.keys.task === task ? withReasoning(message, source) : message;
      });

    if (isOthers(open) && takesOver(call, open, task)) return lineage(open, restored());
    const answered = parent || repeated || isCheck(call) ? undefined : this.latestAnswer();
    if (answered && isQuoted(answered, added, task, length))
      return isNextStep(call, answered, task) ? lineage(answered) : lineage(undefined, added, [SIDE_CALL]);
    // A router's choice, or one field of its output, can have led to this call. The first to offer tools is the main one anyway.
    if (isOthers(answered) && !open && (call.tools.length === 0 || answered.offeredTools))
      return lineage(undefined, added, [SIDE_CALL]);
    if (!isOthers(repeated)) return lineage();
    return carriesOn(call, repeated, added.slice(at + 1), () => this.read(this.rootOf(repeated)))
      ? lineage(repeated, restored())
      : lineage(undefined, added, [SIDE_CALL]);
  }

  /** The first known task that the messages begin with, whatever their instructions. Failing that, they are a new one. */
  private taskOf(messages: readonly Message[]): { task: string; length: number } {
    let task = "";
    for (const [at, message] of messages.entries()) {
      if (message.role === "system") continue;
      task = afterMessage(task, message);
      if (this.tasks.has(task)) return { task, length: at + 1 };
    }
    return { task, length: messages.length };
  }

  /** The turn that sampled each message, if any did. The task's own messages can be examples that only read the same. */
  private sourcesOf(messages: readonly Message[], taskLength: number, task = ""): (Turn | undefined)[] {
    const taken = new Map<readonly Turn[], number>();
    const sourceOf = (message: Message, at: number): Turn | undefined => {
      if (message.role !== "assistant") return undefined;
      const issuer = message.toolCalls[0] && this.echoes.issued(message.toolCalls[0].id)?.turn;
      if (issuer || at < taskLength) return issuer;
      const equal = this.echoes.withSameContent(task, message);
      taken.set(equal, (taken.get(equal) ?? 0) + 1);
      return equal.at(-(taken.get(equal) ?? 0));
    };
    return messages
      .toReversed()
      .map((message, back) => sourceOf(message, messages.length - 1 - back))
      .reverse();
  }

  /** The latest turn after this one that made calls, unless the agent has gone on from it. */
  private unanswered(after: number): Turn | undefined {
    const later = this.turns.slice(after + 1);
    const turn = later.findLast(({ label, reply }) => label === null && reply.toolCalls.length > 0);
    const goesOn = ({ parent, keys, delivery }: Turn): boolean =>
      delivery !== null && (parent === turn?.index || keys.follows === turn?.index);
    return turn && !later.some(goesOn) ? turn : undefined;
  }

  /** The latest reply that is no guardrail's, if it has text and no calls. */
  private latestAnswer(): Turn | undefined {
    const turn = this.turns.findLast((each) => isWork(each) && each.delivery !== null);
    return turn?.reply.content.trim() && turn.reply.toolCalls.length === 0 ? turn : undefined;
  }

  private rootOf(turn: Turn): Turn {
    let root = turn;
    while (root.parent !== null) root = this.turns[root.parent] as Turn;
    return root;
  }
}
