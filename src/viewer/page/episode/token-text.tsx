// A row's tokens as running text. Only the blocks near the window have elements, so a row's length hardly matters.
import type { VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { type ImageSpan, imageName } from "../../../../gateway/turn/images.js";
import type { TokenDetail } from "../../api.js";
import { counted, whole } from "../format.js";
import { hexByte, Text } from "../parts/text.js";
import type { Colouring } from "./token-colours.js";

/** A block ends at the first line break past this many tokens, or else at three times as many. */
const BLOCK_TOKENS = 300;
const UNFOLDED_TOKENS = 24;
const GUESSED_COLUMNS = 110;

export interface Painting {
  readonly row: TokenDetail;
  readonly colouring: Colouring;
  /** The first token that the row beside it does not share. */
  readonly parting: number | null;
}

interface Extent {
  readonly start: number;
  readonly end: number;
  readonly lines: number;
}

/** An id with no text, such as one past the vocabulary, is shown as a number. */
export function textAt({ ids, pieces }: TokenDetail, at: number): string {
  const piece = pieces?.[ids[at] ?? -1];
  if (!piece) return `${ids[at]} `;
  return typeof piece === "string" ? piece : piece.map(hexByte).join("");
}

/** The image that this token is a part of. */
export const imageAt = ({ images }: TokenDetail, at: number): ImageSpan | undefined =>
  images.find(({ start, end }) => start <= at && at < end);

/** What stands for the tokens from each place on, up to `to`. An image's are folded into one. */
function* shownIn(row: TokenDetail, from: number, to: number): Generator<{ at: number; end: number; text: string }> {
  const images = new Map(row.images.map((image) => [image.start, image]));
  for (let at = from; at < to; ) {
    const image = images.get(at);
    const end = image?.end ?? at + 1;
    yield { at, end, text: image ? `[${imageName(image.digest)}: ${counted(end - at, "token")}]` : textAt(row, at) };
    at = end;
  }
}

/** Where to begin while the prompt is folded: at one of its last lines. */
export function foldOf(row: TokenDetail): number {
  for (let at = row.promptLength - UNFOLDED_TOKENS; at > UNFOLDED_TOKENS; at--)
    if (textAt(row, at - 1).endsWith("\n") || row.promptLength - at > 4 * UNFOLDED_TOKENS)
      return imageAt(row, at)?.start ?? at;
  return 0;
}

function blocksOf(row: TokenDetail, first: number): Extent[] {
  const blocks: Extent[] = [];
  let [start, text] = [first, ""];
  for (const { end, text: piece } of shownIn(row, first, row.ids.length)) {
    text += piece;
    if (end < row.ids.length && end - start < BLOCK_TOKENS * (piece.endsWith("\n") ? 1 : 3)) continue;
    const lines = text.split("\n").reduce((sum, { length }) => sum + Math.ceil((length + 1) / GUESSED_COLUMNS), 0);
    blocks.push({ start, end, lines });
    [start, text] = [end, ""];
  }
  return blocks;
}

const tokensIn = ({ row, colouring, parting }: Painting, { start, end }: Extent): VNode[] =>
  Array.from(shownIn(row, start, end), ({ at, end: next, text }) => {
    const mask = row.mask[at];
    const kind = mask ? "token trained" : next > at + 1 ? "token folded" : "token";
    return (
      <span
        key={at}
        data-at={at}
        class={parting !== null && at <= parting && parting < next ? `${kind} parting` : kind}
        style={{ background: mask ? colouring.of(at) : "" }}
      >
        <Text>{text.replaceAll("\n", "↵\n")}</Text>
      </span>
    );
  });

interface BlockProps extends Painting {
  readonly extent: Extent;
  /** A token to bring into view. Each request is a new object. */
  readonly sought: { readonly at: number } | null;
}

function Block({ row, colouring, parting, extent, sought }: BlockProps): VNode {
  const element = useRef<HTMLDivElement>(null);
  /** Null while it is near the window. */
  const [height, setHeight] = useState<string | null>(`${extent.lines}lh`);
  useEffect(() => {
    const observer = new IntersectionObserver(
      (entries) => {
        const { isIntersecting, boundingClientRect } = entries.at(-1) ?? {};
        setHeight(isIntersecting ? null : `${boundingClientRect?.height}px`);
      },
      { rootMargin: "100% 0px" },
    );
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  useEffect(() => {
    const token = sought && element.current?.querySelector<HTMLElement>(`[data-at="${sought.at}"]`);
    if (!token) return;
    token.tabIndex = -1;
    token.scrollIntoView({ block: "center" });
    token.focus();
  }, [sought]);
  const isShown = height === null || sought !== null;
  const tokens = useMemo(
    () => isShown && tokensIn({ row, colouring, parting }, extent),
    [isShown, row, colouring, parting, extent],
  );
  return (
    <div ref={element} style={{ height: isShown ? "" : height }}>
      {tokens}
    </div>
  );
}

interface TokenTextProps extends Omit<BlockProps, "extent"> {
  /** The tokens before this one are folded away. */
  readonly first: number;
  onUnfold(): void;
  onPoint(at: number): void;
}

export function TokenText({ first, onUnfold, onPoint, sought, ...painting }: TokenTextProps): VNode {
  const blocks = useMemo(() => blocksOf(painting.row, first), [painting.row, first]);
  function point({ target }: PointerEvent): void {
    const at = (target as Element).closest("[data-at]")?.getAttribute("data-at");
    if (at) onPoint(Number(at));
  }
  return (
    <div class="card tokens" onPointerMove={point} onPointerDown={point}>
      {first > 0 && (
        <button type="button" class="more" onClick={onUnfold}>
          Show the prompt's first {whole(first)} tokens
        </button>
      )}
      {blocks.map((extent) => (
        <Block
          key={extent.start}
          {...painting}
          extent={extent}
          sought={sought && sought.at >= extent.start && sought.at < extent.end ? sought : null}
        />
      ))}
    </div>
  );
}
