// Where the tokens of two episodes that stand side by side first differ.
import { createContext, type VNode } from "preact";
import { useContext, useEffect, useMemo, useState } from "preact/hooks";
import type { TokenDetail } from "../../api.js";
import { whole } from "../format.js";
import { imageAt } from "./token-text.js";

interface Neighbour {
  /** The row that the other side shows. */
  readonly other: TokenDetail | null;
  show(own: TokenDetail | null): void;
  /** How often someone has asked to be taken to the first difference, which moves both sides. */
  readonly asks: number;
  ask(): void;
}

/** Null for an episode that stands alone. */
export const Beside = createContext<Neighbour | null>(null);

export function useSides(): Record<"a" | "b", Neighbour> {
  const [[a, showA], [b, showB]] = [useState<TokenDetail | null>(null), useState<TokenDetail | null>(null)];
  const [asks, setAsks] = useState(0);
  const ask = (): void => setAsks(asks + 1);
  return { a: { other: b, show: showA, asks, ask }, b: { other: a, show: showB, asks, ask } };
}

/** It is the row's length if the other only goes on for longer. Two images can have the same ids. */
function partingOf(row: TokenDetail, other: TokenDetail): number | null {
  const byId = row.ids.findIndex((id, at) => id !== other.ids[at]);
  const byImage = row.images.find(({ start, digest }) => imageAt(other, start)?.digest !== digest)?.start;
  const at = Math.min(byId < 0 ? row.ids.length : byId, byImage ?? Infinity);
  return at === row.ids.length && at === other.ids.length ? null : at;
}

/** Shows the other side this row. `goTo` is called when someone asks for the first difference. */
export function useParting(row: TokenDetail, goTo: (at: number) => void): number | null {
  const { other, show, asks } = useContext(Beside) ?? {};
  const parting = useMemo(() => (other ? partingOf(row, other) : null), [row, other]);
  const [earlierAsks] = useState(asks);
  useEffect(() => {
    show?.(row);
    return () => show?.(null);
  }, [row, show]);
  useEffect(() => {
    if (asks !== earlierAsks && parting !== null) goTo(Math.min(parting, row.ids.length - 1));
  }, [asks]);
  return parting;
}

export function Parting({ row, parting }: { row: TokenDetail; parting: number | null }): VNode | null {
  const beside = useContext(Beside);
  if (!beside?.other) return null;
  if (parting === null) return <p class="parting-note">Both rows have the same tokens.</p>;
  const where =
    parting < row.promptLength ? ", in the prompt" : parting === row.ids.length ? ", where this one ends" : "";
  return (
    <p class="parting-note">
      <button type="button" class="more" onClick={beside.ask}>
        The rows part at token #{whole(parting)}
        {where}
      </button>
    </p>
  );
}
