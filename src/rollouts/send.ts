// Reads a reply's bytes from the store as its socket takes them, so that a slow trainer holds little of the server's memory.
import type { Writable } from "node:stream";
import type { Pieces } from "../../common/http/encodings.js";
import { writeInSlices } from "../../common/http/slices.js";
import { type Part, sizeOf } from "../../common/stored-bytes.js";

const BATCH_BYTES = 2 * 2 ** 20;

/** Gives the parts' bytes, joined at the start of `room`. */
export type PartsReader = (parts: readonly Part[], room: ArrayBuffer) => Promise<Uint8Array>;

/** Bytes at hand, and then some parts. Only a single part makes it larger than `BATCH_BYTES`. */
interface Batch {
  readonly opening: Uint8Array[];
  readonly parts: Part[];
}

function* batchesOf(pieces: Pieces): Generator<Batch> {
  let [batch, size]: [Batch, number] = [{ opening: [], parts: [] }, 0];
  for (const piece of pieces) {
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
 * Makes one part of each batch's, which `unbundled` undoes. Rows have a part for each turn, and so many objects would take
 * long to pass between threads.
 */
export const bundled = (pieces: Pieces): Pieces =>
  [...batchesOf(pieces)].flatMap(({ opening, parts }) => [
    ...opening,
    ...(parts.length > 0 ? [{ blob: JSON.stringify(parts), start: 0, end: sizeOf(parts) }] : []),
  ]);

export const unbundled = (bundles: readonly Part[]): Part[] => bundles.flatMap(({ blob }) => JSON.parse(blob));

/**
 * One batch is read while another is sent. Their two buffers are used over and over, since new ones for a gigabyte would
 * keep the collector busy on the thread that serves model calls.
 */
export async function sendPieces(out: Writable, pieces: Pieces, read: PartsReader): Promise<void> {
  const spare: ArrayBuffer[] = [];
  let sending: Promise<unknown> | undefined;
  for (const { opening, parts } of batchesOf(pieces)) {
    const size = sizeOf(parts);
    const room = (): ArrayBuffer => {
      const used = spare.pop();
      return used && used.byteLength >= size ? used : new ArrayBuffer(Math.max(size, BATCH_BYTES));
    };
    const [loaded] = await Promise.all([size > 0 ? read(parts, room()) : undefined, sending]);
    if (out.destroyed) return;
    sending = writeInSlices(out, loaded ? [...opening, loaded] : opening).then(
      () => loaded && spare.push(loaded.buffer as ArrayBuffer),
    );
  }
  await sending;
  out.end();
}
