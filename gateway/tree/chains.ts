// Chooses a session's chains of turns. Each becomes a row, or in a session with no tokens a conversation.
import type { Branch, Turn } from "../turn/types.js";
import { pathTo } from "./tree.js";

export interface Chain {
  readonly kind: string;
  readonly path: readonly Turn[];
  /** The turns on the path that this chain trains. The others are its context. */
  readonly own: ReadonlySet<Turn>;
  /** Why its last branch began. */
  readonly branch: Branch | null;
}

/**
 * The main conversation is the first one that offers tools, or else the first one, and it goes on after a compaction.
 * Its latest reply ends the main chain. The session's last call is not a safe guide, as it can be a sub-agent's.
 */
function mainEnd(trained: readonly Turn[], ends: readonly Turn[], labelsSubagents: boolean): Turn | undefined {
  const unlabelled = trained.filter((turn) => turn.label === null);
  const first = unlabelled.find((turn) => turn.offeredTools) ?? unlabelled[0];
  // Tools outlast a rewritten opening. Sub-agents can share them, so they are a guide only where those are labelled.
  const identity = ({ keys }: Turn): string => (labelsSubagents ? keys.tools : keys.opening);
  const main = new Set(
    unlabelled.filter((turn) => turn === first || turn.branch?.reason === "compacted").map(identity),
  );
  const related = ends.filter((end) => end.label === null && main.has(identity(end)));
  return related.findLast((end) => end.offeredTools) ?? related.at(-1) ?? ends.at(-1);
}

/**
 * One chain for each turn that nothing of its own kind continues, the main one last. A shared turn belongs to the
 * main chain, or else to its first chain of its own kind.
 */
export function selectChains(turns: readonly Turn[], labelsSubagents: boolean): Chain[] {
  const trained = turns.filter((turn) => turn.delivery !== null && turn.trainable);
  const continued = new Set(trained.map(({ parent, label }) => `${parent} ${label}`));
  const ends = trained.filter(({ index, label }) => !continued.has(`${index} ${label}`));
  const main = mainEnd(trained, ends, labelsSubagents);
  if (!main) return [];

  // A turn whose earlier siblings are in no chain forks none.
  const firstChild = new Map(trained.toReversed().map((turn) => [turn.parent, turn]));
  const forks = new Set(trained.filter((turn) => firstChild.get(turn.parent) !== turn));
  const unassigned = new Set(trained);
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
