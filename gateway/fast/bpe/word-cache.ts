const SLOT_BITS = 17;
const ENTRY_INTS = 2 ** 20;

/** A list of ids that grows. */
export class IdList {
  length = 0;
  private ids: Uint32Array;

  constructor(capacity: number) {
    this.ids = new Uint32Array(capacity);
  }

  append(source: ArrayLike<number>, start: number, count: number): void {
    if (this.length + count > this.ids.length) {
      const larger = new Uint32Array(2 * (this.length + count));
      larger.set(this.ids);
      this.ids = larger;
    }
    for (let at = 0; at < count; at++) this.ids[this.length + at] = source[start + at] ?? 0;
    this.length += count;
  }

  toArray(): Uint32Array {
    return this.ids.slice(0, this.length);
  }
}

function slotOf(text: string, start: number, end: number): number {
  let hash = 0;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x9e3779b1) + 1;
  return hash >>> (32 - SLOT_BITS);
}

/** The ids of words met before, in 4.5 MB. A word displaces any other of its hash, and a full cache starts afresh. */
export class WordCache {
  /** Where each hash's entry starts. The entry at 0 is of the empty word, and so matches none. */
  private readonly slots = new Int32Array(2 ** SLOT_BITS);
  /** An entry is the word's length, the count of its ids, its characters and its ids. */
  private readonly entries = new Int32Array(ENTRY_INTS);
  private used = 1;

  /** False if the word between `start` and `end` is not known. */
  appendTo(list: IdList, text: string, start: number, end: number): boolean {
    const { entries } = this;
    const entry = this.slots[slotOf(text, start, end)] ?? 0;
    const length = end - start;
    if (entries[entry] !== length) return false;
    for (let at = 0; at < length; at++) if (entries[entry + 2 + at] !== text.charCodeAt(start + at)) return false;
    list.append(entries, entry + 2 + length, entries[entry + 1] ?? 0);
    return true;
  }

  remember(word: string, ids: Int32Array, count: number): void {
    const { entries } = this;
    if (this.used + 2 + word.length + count > ENTRY_INTS) {
      this.slots.fill(0);
      this.used = 1;
    }
    this.slots[slotOf(word, 0, word.length)] = this.used;
    entries[this.used++] = word.length;
    entries[this.used++] = count;
    for (let at = 0; at < word.length; at++) entries[this.used++] = word.charCodeAt(at);
    for (let at = 0; at < count; at++) entries[this.used++] = ids[at] ?? 0;
  }
}
