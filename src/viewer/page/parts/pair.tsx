import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Column } from "./table.js";

interface Pair<Line> {
  readonly column: Column<Line>;
  readonly button: VNode;
}

/** A column in which to tick two lines, and the button that compares them. */
export function usePair<Line extends { readonly id: string }>(hrefOf: (a: Line, b: Line) => string): Pair<Line> {
  const [picked, setPicked] = useState<readonly Line[]>([]);
  const [a, b] = picked;
  function cell(line: Line): VNode {
    const others = picked.filter(({ id }) => id !== line.id);
    const isPicked = others.length < picked.length;
    return (
      <input
        type="checkbox"
        aria-label="Pick for comparing"
        checked={isPicked}
        onChange={() => setPicked(isPicked ? others : [...picked.slice(-1), line])}
      />
    );
  }
  return {
    column: { title: "", cell },
    button: (
      <a class={b ? "button primary last" : "button last"} href={a && b && hrefOf(a, b)}>
        {b ? "Compare" : `Tick ${a ? "one more" : "two"} to compare`}
      </a>
    ),
  };
}
