// Answers a session's calls with recorded turns, for as long as the evidence says that its sandbox is as it was then.
import { ApiError } from "../../common/http/errors.js";
import { Thread, type WithValue } from "../../common/thread.js";
import { stateDifference } from "../../common/work-state.js";
import type { RecordedHead, StaleName } from "../store/replays.js";
import type { SessionStore } from "../store/store.js";
import { fromBlob } from "../store/turn-row.js";
import { afterEcho, settingsKey } from "../tree/history.js";
import { type Placement, pathTo, type TurnTree } from "../tree/tree.js";
import { wholeReply } from "../turn/messages.js";
import { type CallRecord, countsAsReply, type ModelCall, type Turn, type Warning } from "../turn/types.js";
import { type Comparison, charsToSearch, compareCalls } from "./compare.js";
import { StaleNames } from "./stale-names.js";

interface Asked {
  readonly call: ModelCall;
  readonly placement: Placement;
}

export interface Replayed extends Pick<RecordedHead, "waitMs"> {
  readonly turn: Turn;
}

const FILES_NOT_COMPARED: Warning = {
  code: "files_not_compared",
  detail: "a reply was replayed on the evidence of its call alone, since the work folder's state was not known",
};

/** What shapes a reply besides the conversation. */
const optionsKey = ({ toolChoice, stop, outputFormat, prefill, allowedTools }: CallRecord): string =>
  settingsKey([toolChoice, stop, outputFormat, prefill, allowedTools]);

/** The call as a turn in that place stores it. */
const shownBy = ({ call: { messages, tools, templateArgs }, placement }: Asked, { parentId }: RecordedHead) =>
  parentId === null ? { messages, tools, templateArgs } : { messages: placement.added };

/** A turn whose prompt was rendered whole can answer a call that has a parent. */
export const canAnswer = ({ turn, parentId }: RecordedHead, { call, placement }: Asked): boolean =>
  turn.label === call.label && (parentId === null || parentId === placement.parent?.reply.id);

type Calls = Parameters<typeof compareCalls>;

/** More than this is compared on another thread. */
const FEW_CHARS = 8192;
const comparer = new Thread<Calls, WithValue<Comparison>>("the replay", "dist/gateway/replay/compare-worker.js", null);

function callsOf(asked: Asked, head: RecordedHead, names: StaleNames): Calls {
  const { messages: recorded, tools, templateArgs } = head.call;
  const messages = recorded.map((each) => (each.role === "assistant" ? names.forAgent(each) : each));
  const cause = head.parentId === null ? undefined : asked.placement.parent?.reply;
  return [{ messages, tools, templateArgs }, shownBy(asked, head), cause];
}

/** `compared` is what their texts give, where that is known. */
export function compareAsked(
  asked: Asked,
  head: RecordedHead,
  names = new StaleNames([]),
  isLast = false,
  compared = compareCalls(...callsOf(asked, head, names)),
): Comparison {
  const { call } = asked;
  if (compared.difference !== null) return compared;
  if (optionsKey(head.call) !== optionsKey(call))
    return { ...compared, difference: "the call has another tool choice, output format, prefill or stop sequence" };
  // Labelled calls run beside others' tools. The next call of the main conversation shows what they all did, if there is one.
  const [was, is] = [head.call.workState, call.workState];
  return { ...compared, difference: (call.label === null || isLast) && was && is ? stateDifference(was, is) : null };
}

export const divergedAt = (reply: number, why: string | null | undefined): string =>
  `the replay diverged at reply ${reply}: ${why ?? "the agent made a call that it did not make then"}`;

export class Replayer {
  private readonly waiting: Set<RecordedHead>;
  private readonly staleNames: StaleNames;
  private readonly comparedAhead = new WeakMap<Placement, Map<RecordedHead, Comparison>>();
  private divergence: string | null;

  /** Undefined for a session that was given no recording. */
  static of(sessionId: string, tree: TurnTree, store: SessionStore): Replayer | undefined {
    const status = store.replays.status(sessionId);
    return status && new Replayer(sessionId, tree, store, status.divergence);
  }

  private constructor(
    private readonly sessionId: string,
    private readonly tree: TurnTree,
    private readonly store: SessionStore,
    divergence: string | null,
  ) {
    this.waiting = new Set(store.replays.waiting(sessionId));
    this.staleNames = new StaleNames(store.replays.staleNames(sessionId));
    this.divergence = divergence;
  }

  requireSound(): void {
    if (this.divergence !== null) throw new ApiError("diverged", this.divergence);
  }

  /** Does the long part of `take` and `requireNew` on another thread. Gives nothing if there is none. It never rejects. */
  compareAhead(asked: Asked): Promise<void> | undefined {
    const heads = this.candidates(asked);
    const chars = heads.reduce((sum, head) => sum + charsToSearch(head.call, shownBy(asked, head)), 0);
    return chars > FEW_CHARS ? this.compareOnThread(asked, heads).catch(() => undefined) : undefined;
  }

  /** Stores the recorded turn that answers this call, if there is one, as a turn of this session. */
  take(asked: Asked): Replayed | undefined {
    for (const head of this.candidates(asked)) {
      const { difference, staleNames } = this.compare(asked, head);
      if (difference === null) return { turn: this.storeCopy(asked, head, staleNames), waitMs: head.waitMs };
    }
    return undefined;
  }

  /**
   * For a call that is about to be sampled. While others wait, only a side call can be new, or one that runs beside
   * theirs and is past its own recorded turns. If that is wrongly assumed, those others are still missed at the end.
   */
  requireNew(asked: Asked): void {
    const { required } = this;
    const { label } = asked.call;
    if (required.length === 0 || label === "auxiliary") return;
    const expected = required.filter((head) => canAnswer(head, asked));
    // The same call in the same place, but for its results or the files.
    const sibling = expected.find((head) => head.parentId !== null || !this.compare(asked, head, false).difference);
    const isSubagent = label === "subagent";
    const isNew = asked.placement.parent
      ? label !== "compaction" && (isSubagent ? !sibling : expected.length === 0)
      : isSubagent && !sibling && (expected.length === 0 || required.every(({ turn }) => turn.label !== null));
    if (isNew) return;
    const nearest = sibling ?? expected[0];
    this.diverge(nearest && this.compare(asked, nearest).difference);
  }

  /**
   * The turn as the agent is to get it. The model knows the sandbox by the recorded results, and must not be scored
   * for a name that has changed since.
   */
  forAgent(turn: Turn): Turn {
    const name = turn.label === "auxiliary" || turn.label === "compaction" ? undefined : this.staleNames.usedBy(turn);
    if (name !== undefined) this.diverge(`it uses ${JSON.stringify(name)}, which is another in this sandbox`);
    return { ...turn, reply: this.staleNames.forAgent(turn.reply) };
  }

  /** For a hosted API, which is sent the whole conversation: with the results that the earlier replies answered. */
  asRecorded({ call, placement: { parent, added } }: Asked): ModelCall {
    const path = parent ? pathTo(this.tree.turns, parent) : [];
    const earlier = path.map(({ index, reply }) => ({ reply, ...this.store.call(this.sessionId, index) }));
    if (!earlier.some(({ sent }) => sent)) return call;
    return {
      ...call,
      messages: earlier.flatMap(({ messages, reply }) => [...messages, wholeReply(reply)]).concat(added),
    };
  }

  private get required(): RecordedHead[] {
    return [...this.waiting].filter(({ isRequired }) => isRequired);
  }

  private compare(
    asked: Asked,
    head: RecordedHead,
    isLast = head.isRequired && this.required.length === 1,
  ): Comparison {
    return compareAsked(asked, head, this.staleNames, isLast, this.comparedAhead.get(asked.placement)?.get(head));
  }

  private async compareOnThread(asked: Asked, heads: readonly RecordedHead[]): Promise<void> {
    const compared = new Map<RecordedHead, Comparison>();
    this.comparedAhead.set(asked.placement, compared);
    for (const head of heads) {
      const answer = await comparer.askBriefly(callsOf(asked, head, this.staleNames));
      if (!answer) return;
      compared.set(head, answer.value);
      if (this.compare(asked, head).difference === null) return;
    }
  }

  private diverge(why: string | null | undefined): void {
    const cause = divergedAt(this.tree.turns.filter(countsAsReply).length + 1, why);
    this.store.replays.diverge(this.sessionId, cause);
    this.divergence ??= cause;
    this.requireSound();
  }

  private candidates(asked: Asked): RecordedHead[] {
    return [...this.waiting].filter((head) => canAnswer(head, asked));
  }

  /** Its ids and its call are the recorded ones, and its keys are of what the agent has sent this time. */
  private storeCopy(asked: Asked, head: RecordedHead, staleNames: readonly StaleName[]): Turn {
    const { sessionId: id, store, tree } = this;
    const { keys, parent } = asked.placement;
    const { contextIds, sampledIds, logprobs, experts } = store.replays.bytes(id, head);
    const turn: Turn = {
      index: tree.turns.length,
      ...head.turn,
      parent: head.parentId === null ? null : (parent as Turn).index,
      keys: { echo: afterEcho(keys.history, head.turn.reply), ...keys },
      contextIds: new Uint32Array(fromBlob(contextIds)),
      sampled: {
        ids: new Uint32Array(fromBlob(sampledIds)),
        logprobs: new Float64Array(fromBlob(logprobs)),
        versions: head.versions,
      },
      origin: head.origin,
      delivery: null,
    };
    const sent = { instructionsLength: asked.call.instructionsLength, ...shownBy(asked, head) };
    const isSame = JSON.stringify(sent.messages) === JSON.stringify(head.call.messages);
    const call = { ...head.call, workState: head.call.workState ?? asked.call.workState, ...(!isSame && { sent }) };
    const startedAt = Date.now();
    store.atomically(() => {
      store.addTurn(id, turn, call, 0, { startedAt, endedAt: startedAt + head.waitMs });
      if (head.routes && experts) store.routes.put(id, turn.index, { shape: head.routes, experts });
      if (turn.label === null && !(head.call.workState && asked.call.workState))
        store.countWarning(id, FILES_NOT_COMPARED);
      store.replays.markReplayed(id, turn, staleNames);
    });
    tree.add(turn);
    this.waiting.delete(head);
    this.staleNames.add(staleNames);
    return turn;
  }
}
