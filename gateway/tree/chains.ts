// Chooses a session's chains of turns. Each becomes a row, or in a session with no tokens a conversation.
import { type Branch, isTrained, type Turn } from "../turn/types.js";
import { pathTo } from "./tree.js";

export interface Chain {
  readonly kind: string;
  readonly path: readonly Turn[];
  /** The turns on the path that this chain trains. The others are its context. */
  readonly own: ReadonlySet<Turn>;
  /** Why its last branch began. */
  readonly branch: Branch | null;
}

/** The first turn that offers tools to work with, or else the first. A guardrail's does not count, if others work on its task. */
function firstOfMain(unlabelled: readonly Turn[]): Turn | undefined {
  const worked = new Set(unlabelled.flatMap(({ keys }) => (keys.isCheck ? [] : [keys.task])));
  const candidates = unlabelled.filter(({ keys }) => !keys.isCheck || !worked.has(keys.task));
  return candidates.find(({ offeredTools, keys }) => offeredTools && !keys.isCheck) ?? candidates[0];
}

/** The latest turn of the agents that the first one handed over to, unless that one has spoken since. */
function endAfterHandoffs(unlabelled: readonly Turn[], isFirstAgents: (turn: Turn) => boolean): Turn | undefined {
  const heirs = new Set<string>();
  let latest: Turn | undefined;
  for (const turn of unlabelled) {
    const { follows, opening, tools } = turn.keys;
    // Of two calls that take over from one turn, the later one holds.
    if (follows !== undefined && (follows === latest?.index || follows === latest?.keys.follows))
      heirs.add(opening + tools);
    else if (isFirstAgents(turn)) heirs.clear();
    else if (!heirs.has(opening + tools) && turn.parent !== latest?.index) continue;
    latest = turn;
  }
  return heirs.size > 0 ? latest : undefined;
}

/**
 * The main conversation goes on after a compaction and after a handoff, and its latest reply ends the main chain.
 * The session's last call is not a safe guide, as it can be a sub-agent's.
 */
function mainEnd(trained: readonly Turn[], ends: readonly Turn[], labelsSubagents: boolean): Turn | undefined {
  const unlabelled = trained.filter((turn) => turn.label === null);
  const first = firstOfMain(unlabelled);
  // Tools outlast a rewritten opening. Sub-agents can share them, so they are a guide only where those are labelled.
  const identity = ({ keys }: Turn): string => (labelsSubagents ? keys.tools : keys.opening);
  const main = new Set(
    unlabelled.filter((turn) => turn === first || turn.branch?.reason === "compacted").map(identity),
  );
  const related = ends.filter((end) => end.label === null && main.has(identity(end)));
  return (
    endAfterHandoffs(unlabelled, (turn) => main.has(identity(turn)) && (turn.offeredTools || !first?.offeredTools)) ??
    related.findLast((end) => end.offeredTools) ??
    related.at(-1) ??
    ends.at(-1)
  );
}

/**
 * One chain for each turn that nothing of its own kind continues, the main one last. A shared turn belongs to the
 * main chain, or else to its first chain of its own kind. The main one is there even if it trains nothing, as in a fork
 * that sampled only for a sub-agent.
 */
export function selectChains(turns: readonly Turn[], labelsSubagents: boolean): Chain[] {
  const eligible = turns.filter((turn) => turn.delivery !== null && turn.trainable);
  const continued = new Set(eligible.map(({ parent, label }) => `${parent} ${label}`));
  const ends = eligible.filter(({ index, label }) => !continued.has(`${index} ${label}`));
  const main = mainEnd(eligible, ends, labelsSubagents);
  if (!main) return [];

  // A turn whose earlier siblings are in no chain forks none.
  const firstChild = new Map(eligible.toReversed().map((turn) => [turn.parent, turn]));
  const forks = new Set(eligible.filter((turn) => firstChild.get(turn.parent) !== turn));
  const unassigned = new Set(eligible.filter(isTrained));
  const chainTo = (end: Turn): Chain => {
    const path = pathTo(turns, end);
    return {
      kind: end === main ? "main" : (end.label ?? "branch"),
      path,
      own: new Set(path.filter((turn) => (end === main || turn.label === end.label) && unassigned.delete(turn))),
      branch: path.findLast((turn) => forks.has(turn))?.branch ?? null,
    };
  };
  const mainChain = chainTo(main);
  const others = ends.filter((end) => end !== main).map(chainTo);
  return [...others.filter(({ own }) => own.size > 0), mainChain];
}
