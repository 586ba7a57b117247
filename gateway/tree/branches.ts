// Says why a request does not simply extend a row.

import { inWords } from "../turn/messages.js";
import type { Branch, Message, ModelCall, Turn, Warning } from "../turn/types.js";
import { messageDifference, toolsDifference } from "./difference.js";
import { isWork } from "./handoffs.js";
import type { CallReader } from "./lineage.js";
import type { Placement } from "./tree.js";

/** Those that will be in rows, if there are any. */
function mostTelling(turns: readonly Turn[]): readonly Turn[] {
  const trained = turns.filter((turn) => turn.delivery !== null && turn.trainable);
  return trained.length > 0 ? trained : turns;
}

const hasInstructions = (...histories: (readonly Message[])[]): boolean =>
  histories.some(([first]) => first?.role === "system");

function rootBranch(roots: readonly Turn[], { keys }: Placement, call: ModelCall, read: CallReader): Branch | null {
  const related = roots.filter((turn) => turn.keys.opening === keys.opening);
  const compared = related.at(-1) ?? roots[0];
  if (!compared) return null;
  if (related.length === 0) {
    const was = read(compared).messages;
    const differs = ({ role, content }: Message, at: number): boolean =>
      role !== was[at]?.role || content !== was[at].content;
    const at = Math.max(call.messages.findIndex(differs), 0);
    const reason =
      at === 0 && keys.follows !== undefined && hasInstructions(call.messages, was) ? "handoff" : "new_conversation";
    return { reason, detail: describe(at, call.messages, was[at]) };
  }
  if (related.every((turn) => turn.keys.tools !== keys.tools))
    return { reason: "tools_changed", detail: toolsDifference(read(compared).tools ?? [], call.tools) };
  if (related.every((turn) => turn.keys.templateArgs !== keys.templateArgs))
    return { reason: "template_args_changed", detail: "the template arguments differ" };
  return null;
}

function describe(at: number, messages: readonly Message[], was: Message | undefined): string {
  const now = messages[at];
  return now
    ? `messages[${at}] (${now.role}): ${messageDifference(was, now)}`
    : `the history was cut to ${at} messages`;
}

function historyBranch(
  siblings: readonly Turn[],
  { parent, keys }: Placement,
  { messages }: ModelCall,
  read: CallReader,
): Branch {
  const seen = new Set(siblings.flatMap((turn) => turn.keys.added));
  const shared = keys.added.findLastIndex((key) => seen.has(key)) + 1;
  const at = messages.length - keys.added.length + shared;
  const agreed = keys.added[shared - 1] ?? parent?.keys.echo;

  const answer = siblings.findLast((turn) => turn.keys.history === agreed);
  if (answer && messages[at]) {
    const reason = messages[at].role === "assistant" ? "reply_edited" : "reply_dropped";
    return { reason, detail: describe(at, messages, answer.reply) };
  }
  const closest = siblings.findLast((turn) => turn.keys.added[shared - 1] === keys.added[shared - 1]);
  const was =
    closest && shared < closest.keys.added.length
      ? read(closest).messages.at(shared - closest.keys.added.length)
      : undefined;
  return { reason: "history_edited", detail: describe(at, messages, was) };
}

/** How a turn at this place differs from those already there. Null when it is the first. */
export function explainBranch(
  turns: readonly Turn[],
  placement: Placement,
  call: ModelCall,
  read: CallReader,
): Branch | null {
  const { parent, keys } = placement;
  const siblings = mostTelling(turns.filter((turn) => turn.parent === (parent?.index ?? null)));
  if (siblings.length === 0) return null;
  if (siblings.some((turn) => turn.keys.history === keys.history))
    return { reason: "resampled", detail: "the same history was sent again" };

  const hasMarks = Boolean(call.images?.size) || turns.some(({ images }) => images);
  const worded = <Call extends Pick<ModelCall, "messages">>(given: Call): Call =>
    hasMarks ? { ...given, messages: given.messages.map(inWords) } : given;
  const compared = [siblings, placement, worded(call), (turn: Turn) => worded(read(turn))] as const;
  const branch = (parent ? null : rootBranch(...compared)) ?? historyBranch(...compared);
  const before = turns.findLast(
    ({ label, delivery }) => delivery !== null && (label === null || label === "compaction"),
  );
  return call.label === null && before?.label === "compaction" ? { ...branch, reason: "compacted" } : branch;
}

/** This many turns in a session that has never extended a row are no coincidence. */
const LONE_TURNS = 4;

/** Once can be a handoff or an edit. Twice running is the agent's habit, and its episodes fall apart into single turns. */
function isHabit({ reason }: Branch, { keys }: Turn, earlier: readonly Turn[]): boolean {
  if (
    earlier.length >= (reason === "reply_edited" ? 1 : LONE_TURNS - 1) &&
    earlier.every(({ parent }) => parent === null)
  )
    return true;
  const before = earlier.at(-1);
  if (before?.branch?.reason !== reason) return false;
  // Sub-agents, and each agent in a chain of handoffs, have tools of their own.
  const compared = reason === "new_conversation" ? [before, earlier[0]] : reason === "handoff" ? [before] : [];
  return compared.every((turn) => turn?.keys.tools === keys.tools);
}

export function rowPerTurnWarnings(turn: Turn, turns: readonly Turn[]): Warning[] {
  const { branch } = turn;
  if (!branch || !isWork(turn) || /^(?:resampled|template_rewrote|template_not)/.test(branch.reason)) return [];
  const earlier = turns.filter((each) => isWork(each) && each.delivery !== null);
  return isHabit(branch, turn, earlier)
    ? [{ code: "row_per_turn", detail: `one call after another began a row of its own: ${branch.reason}` }]
    : [];
}
