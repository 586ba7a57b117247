// Large packed groups stay on the thread that packed them, and are read from there as a socket takes them. To move many
// megabytes to the thread that serves calls would set off a collection of its whole heap.

import { Slices } from "../../common/async.js";
import { randomId } from "../../common/digest.js";
import type { Pieces } from "../../common/http/encodings.js";
import { type BlobReader, type Part, type Piece, readPart, sizeOf } from "../../common/stored-bytes.js";

/** Gives the bytes of some pieces from first to last, and reads each piece once. */
class Cursor {
  private next = 0;
  private position = 0;
  private left: Uint8Array = new Uint8Array();

  constructor(private readonly pieces: Pieces) {}

  fill(target: Uint8Array, start: number, read: BlobReader): void {
    if (start !== this.position) throw new Error(`a packed group was read at ${start}, and ${this.position} was due`);
    for (let at = 0; at < target.length; ) {
      if (this.left.length === 0) {
        const piece = this.pieces[this.next++] as Piece;
        this.left = piece instanceof Uint8Array ? piece : readPart(piece, read);
      }
      const some = this.left.subarray(0, target.length - at);
      target.set(some, at);
      at += some.length;
      this.left = this.left.subarray(some.length);
    }
    this.position += target.length;
  }
}

export class Held {
  private readonly cursors = new Map<string, Cursor>();

  constructor(private readonly readBlob: BlobReader) {}

  /** Gives one part that stands for all, unless they are small and at hand. */
  keep(pieces: Pieces): Pieces {
    const end = sizeOf(pieces);
    if (end <= Slices.BYTES && pieces.every((piece) => piece instanceof Uint8Array)) return pieces;
    const blob = randomId();
    this.cursors.set(blob, new Cursor(pieces));
    return [{ blob, start: 0, end }];
  }

  /** Joins stretches of such parts at the start of `room`. Each part is read in order. */
  read(parts: readonly Part[], room: ArrayBuffer): Uint8Array {
    let at = 0;
    for (const { blob, start, end } of parts) {
      const cursor = this.cursors.get(blob);
      if (!cursor) throw new Error("its reader stopped for so long that its rows were let go of");
      cursor.fill(new Uint8Array(room, at, end - start), start, this.readBlob);
      at += end - start;
    }
    return new Uint8Array(room, 0, at);
  }

  release(blobs: readonly string[]): void {
    for (const blob of blobs) this.cursors.delete(blob);
  }
}
