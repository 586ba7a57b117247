import { sameRun } from "./same-run.js";

/** Past this many, the pieces are joined. */
const MAX_PIECES = 2048;
const SPARE_BYTES = 64 * 1024;

/** Bytes in pieces that never change, so that a body can share most of them with the one before it. */
export class Rope {
  readonly length: number;
  readonly pieces: readonly Buffer[];
  /** The most memory that its pieces keep alive, since a slice holds on to the whole. */
  readonly heldBytes: number;
  /** It was made from another, whose pieces it shares where it can. */
  readonly isDerived: boolean;
  private readonly ends: number[] = [];

  /** `base` is the rope that some of the pieces were sliced from, and `newBytes` the size of what the others were. */
  constructor(pieces: readonly Buffer[], base?: Rope, newBytes = 0) {
    let length = 0;
    for (const piece of pieces) {
      length += piece.length;
      this.ends.push(length);
    }
    const heldBytes = base ? base.heldBytes + newBytes : length;
    const isWasteful = pieces.length > MAX_PIECES || heldBytes > 2 * length + SPARE_BYTES;
    if (isWasteful) this.ends = [length];
    this.pieces = isWasteful ? [Buffer.concat(pieces, length)] : pieces;
    this.heldBytes = isWasteful ? length : heldBytes;
    this.length = length;
    this.isDerived = base !== undefined;
  }

  /** A piece that lies wholly inside is given as it is. */
  slice(start: number, end: number): Buffer[] {
    if (start >= end) return [];
    const [first, last] = [this.pieceAt(start), this.pieceAt(end - 1)];
    const pieces = this.pieces.slice(first, last + 1);
    const [head, tail] = [start - this.startOf(first), (this.ends[last] as number) - end];
    if (tail > 0) pieces[last - first] = (pieces[last - first] as Buffer).subarray(0, -tail);
    if (head > 0) pieces[0] = (pieces[0] as Buffer).subarray(head);
    return pieces;
  }

  /** It copies only what lies in several pieces. */
  bytes(start = 0, end = this.length): Buffer {
    const pieces = this.slice(start, Math.min(end, this.length));
    return pieces.length === 1 ? (pieces[0] as Buffer) : Buffer.concat(pieces);
  }

  /** Undefined past the end. */
  byteAt(at: number): number | undefined {
    const index = this.pieceAt(at);
    return this.pieces[index]?.[at - this.startOf(index)];
  }

  /** For how many bytes, up to `most`, it is from `at` on what `other` is from `otherAt` on. A shared piece is not read. */
  sameRun(at: number, other: Rope, otherAt: number, most = Number.POSITIVE_INFINITY): number {
    const longest = Math.min(most, this.length - at, other.length - otherAt);
    let [mine, theirs, run] = [this.pieceAt(at), other.pieceAt(otherAt), 0];
    while (run < longest) {
      const a = this.pieces[mine] as Buffer;
      const b = other.pieces[theirs] as Buffer;
      const aAt = at + run - this.startOf(mine);
      const bAt = otherAt + run - other.startOf(theirs);
      const length = Math.min(a.length - aAt, b.length - bAt, longest - run);
      const same = a === b && aAt === bAt ? length : sameRun(a, aAt, b, bAt, length);
      run += same;
      if (same < length) break;
      if (aAt + length === a.length) mine++;
      if (bAt + length === b.length) theirs++;
    }
    return run;
  }

  private startOf(index: number): number {
    return index === 0 ? 0 : (this.ends[index - 1] as number);
  }

  private pieceAt(offset: number): number {
    let [least, most] = [0, this.ends.length];
    while (least < most) {
      const middle = (least + most) >>> 1;
      if ((this.ends[middle] as number) <= offset) least = middle + 1;
      else most = middle;
    }
    return least;
  }
}
