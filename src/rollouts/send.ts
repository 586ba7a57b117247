// Reads a reply's bytes from the thread that holds them, and from the store, as its socket takes them.
import type { Writable } from "node:stream";
import type { Pieces } from "../../common/http/encodings.js";
import { writeInSlices } from "../../common/http/slices.js";
import { type Part, type Piece, sizeOf } from "../../common/stored-bytes.js";

const BATCH_BYTES = 2 * 2 ** 20;

/** Gives the parts' bytes, joined at the start of `room`. */
export type PartsReader = (parts: readonly Part[], room: ArrayBuffer) => Promise<Uint8Array>;

/** Bytes at hand, and then some parts. The parts have at most `BATCH_BYTES`. */
interface Batch {
  readonly opening: Uint8Array[];
  readonly parts: Part[];
}

function* inStretches(pieces: Pieces): Generator<Piece> {
  for (const piece of pieces)
    if (piece instanceof Uint8Array) yield piece;
    else
      for (let start = piece.start; start < piece.end; start += BATCH_BYTES)
        yield { ...piece, start, end: Math.min(start + BATCH_BYTES, piece.end) };
}

function* batchesOf(pieces: Pieces): Generator<Batch> {
  let [batch, size]: [Batch, number] = [{ opening: [], parts: [] }, 0];
  for (const piece of inStretches(pieces)) {
    const isAtHand = piece instanceof Uint8Array;
    if (size > 0 && (isAtHand || size + sizeOf([piece]) > BATCH_BYTES)) {
      yield batch;
      [batch, size] = [{ opening: [], parts: [] }, 0];
    }
    if (isAtHand) batch.opening.push(piece);
    else batch.parts.push(piece);
    if (!isAtHand) size += sizeOf([piece]);
  }
  yield batch;
}

/**
 * One batch is read while another is sent. Their two buffers are used over and over, since new ones for a gigabyte would
 * keep the collector busy on the thread that serves model calls.
 */
export async function sendPieces(out: Writable, pieces: Pieces, read: PartsReader): Promise<void> {
  const spare: ArrayBuffer[] = [];
  let sending: Promise<unknown> | undefined;
  for (const { opening, parts } of batchesOf(pieces)) {
    const loading = parts.length > 0 ? read(parts, spare.pop() ?? new ArrayBuffer(BATCH_BYTES)) : undefined;
    const [loaded] = await Promise.all([loading, sending]);
    if (out.destroyed) return;
    sending = writeInSlices(out, loaded ? [...opening, loaded] : opening).then(
      () => loaded && spare.push(loaded.buffer as ArrayBuffer),
    );
  }
  await sending;
  out.end();
}
