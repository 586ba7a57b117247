// A conversation's last prompt, with room after it, so that the next copies none of its ids.
import type { ImageSpan } from "../turn/images.js";
import type { Turn } from "../turn/types.js";

const GROWTH = 1.5;

interface Joined {
  readonly ids: Uint32Array;
  readonly contextIds: Uint32Array;
  readonly images: readonly ImageSpan[];
}

export class LastPrompt {
  private last: Joined | undefined;
  /** `last.ids` is its start. It is only ever added to, so the earlier prompts that lie in it stay as they were. */
  private room = new Uint32Array();

  /** If it is the one that this turn was sampled from. */
  of({ contextIds }: Turn): Joined | undefined {
    return this.last?.contextIds === contextIds ? this.last : undefined;
  }

  /** As `concatIds`. */
  join(earlier: readonly Uint32Array[], contextIds: Uint32Array, images: readonly ImageSpan[]): Uint32Array {
    const parts = [...earlier, contextIds];
    const length = parts.reduce((sum, part) => sum + part.length, 0);
    const goesOn = earlier.length > 0 && earlier[0] === this.last?.ids && length <= this.room.length;
    if (!goesOn) this.room = new Uint32Array(Math.ceil(length * GROWTH));
    let at = 0;
    for (const part of parts) {
      if (at > 0 || !goesOn) this.room.set(part, at);
      at += part.length;
    }
    this.last = { ids: this.room.subarray(0, length), contextIds, images };
    return this.last.ids;
  }
}
