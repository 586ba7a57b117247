import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { PINK } from "../colours.js";
import type { Painting } from "./token-text.js";

const COLUMN_PX = 2;

/** The least likely trained token of a stretch, so that one surprise among thousands still shows. */
export function mostSurprising({ mask, logprobs }: Painting["row"], start: number, end: number): number | null {
  let found: number | null = null;
  for (let at = start; at < end; at++)
    if (mask[at] && (found === null || Number(logprobs[at]) < Number(logprobs[found]))) found = at;
  return found;
}

/** The whole row as one strip. A click goes to that place. */
export function TokenMap({ row, colouring, parting, onPick }: Painting & { onPick(at: number): void }): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const { length } = row.ids;
  useEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context) return;
    const columns = Math.ceil(context.canvas.clientWidth / COLUMN_PX);
    // This clears it too.
    context.canvas.width = columns;
    for (let column = 0; column < columns; column++) {
      const start = Math.floor((column * length) / columns);
      const at = mostSurprising(row, start, Math.ceil(((column + 1) * length) / columns));
      if (at === null) continue;
      context.fillStyle = colouring.of(at);
      // Twice, as a thin line needs more colour than the ground behind a word.
      for (const _ of [1, 2]) context.fillRect(column, 0, 1, 1);
    }
    if (parting === null) return;
    context.fillStyle = PINK;
    context.fillRect(Math.min(Math.floor((parting * columns) / length), columns - 2), 0, 2, 1);
  }, [row, colouring, parting]);
  function pick({ offsetX }: MouseEvent): void {
    onPick(Math.min(Math.floor((offsetX / (canvas.current?.clientWidth ?? 1)) * length), length - 1));
  }
  return <canvas ref={canvas} class="map" height={1} title="The whole row. Click to go there." onClick={pick} />;
}
