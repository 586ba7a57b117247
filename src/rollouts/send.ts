// Reads a reply's bytes from the store as its socket takes them, so that a slow trainer holds little of the server's memory.
import type { Writable } from "node:stream";
import type { Pieces } from "../../common/http/encodings.js";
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

/** Resolves once the socket is done with it, or has closed. */
function written(out: Writable, bytes: Uint8Array): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      out.off("close", done);
      resolve();
    };
    out.once("close", done).write(bytes, done);
  });
}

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
    for (const bytes of opening) out.write(bytes);
    sending = loaded && written(out, loaded).then(() => spare.push(loaded.buffer as ArrayBuffer));
  }
  out.end();
}
