import { byteLevelAlphabet } from "../../model/tokenizer-file.js";
import type { Settings } from "./settings.js";

/** Merging takes time by the square of a word's length. */
export const MAX_WORD_BYTES = 512;
const NO_RANK = 0x7fffffff;
/** A slot holds a pair's left id, right id and rank plus one, which is 0 in an empty slot. */
const SLOT = 3;

/** A BPE model's merges, in typed arrays that the garbage collector need not walk. */
export class Merges {
  /** The ids of the word that was merged last. */
  readonly ids = new Int32Array(MAX_WORD_BYTES);
  /** The rank of each id's pair with the next. */
  private readonly ranks = new Int32Array(MAX_WORD_BYTES);
  private readonly byteIds = new Int32Array(256);
  private readonly mergedIds: Int32Array;
  private readonly slots: Int32Array;
  private readonly shift: number;

  constructor({ vocab, merges }: Settings["model"]) {
    for (const [char, byte] of byteLevelAlphabet()) this.byteIds[byte] = vocab[char] ?? -1;
    this.shift = Math.clz32(Math.ceil(merges.length * 1.5) + 1);
    this.slots = new Int32Array(SLOT * 2 ** (32 - this.shift));
    this.mergedIds = new Int32Array(merges.length);
    for (let rank = 0; rank < merges.length; rank++) {
      const merge = merges[rank] ?? [];
      if (typeof merge === "string" && merge.startsWith("#version")) continue;
      const pair = typeof merge === "string" ? merge.split(" ") : merge;
      const left = pair[0] ?? "";
      const right = pair[1] ?? "";
      const leftId = vocab[left] ?? -1;
      const rightId = vocab[right] ?? -1;
      const at = this.slotOf(leftId, rightId);
      this.slots[at] = leftId;
      this.slots[at + 1] = rightId;
      this.slots[at + 2] = rank + 1;
      this.mergedIds[rank] = vocab[left + right] ?? -1;
    }
  }

  /** Merges the lowest rank first, and the leftmost of equals. Gives the count of ids, or 0 if a byte has no token. */
  merge(bytes: Uint8Array, length: number): number {
    const { ids, ranks } = this;
    for (let at = 0; at < length; at++) {
      const id = this.byteIds[bytes[at] ?? 0] ?? -1;
      if (id < 0) return 0;
      ids[at] = id;
      if (at > 0) ranks[at - 1] = this.rankAt(at - 1);
    }
    for (let count = length; ; count--) {
      let best = 0;
      let lowest = NO_RANK;
      for (let at = 0; at < count - 1; at++) {
        const rank = ranks[at] ?? NO_RANK;
        if (rank >= lowest) continue;
        best = at;
        lowest = rank;
      }
      if (lowest === NO_RANK) return count;
      ids[best] = this.mergedIds[lowest] ?? -1;
      for (let at = best + 1; at < count - 1; at++) {
        ids[at] = ids[at + 1] ?? -1;
        ranks[at] = ranks[at + 1] ?? NO_RANK;
      }
      if (best > 0) ranks[best - 1] = this.rankAt(best - 1);
      if (best < count - 2) ranks[best] = this.rankAt(best);
    }
  }

  private rankAt(at: number): number {
    const stored = this.slots[this.slotOf(this.ids[at] ?? -1, this.ids[at + 1] ?? -1) + 2] ?? 0;
    return stored === 0 ? NO_RANK : stored - 1;
  }

  /** The pair's slot, or the empty one that it would take. */
  private slotOf(left: number, right: number): number {
    const { slots } = this;
    let at = (Math.imul(Math.imul(left, 0x85ebca6b) ^ right, 0x9e3779b1) >>> this.shift) * SLOT;
    while (slots[at + 2] !== 0 && (slots[at] !== left || slots[at + 1] !== right)) at = (at + SLOT) % slots.length;
    return at;
  }
}
