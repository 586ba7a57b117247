// Turns a reply's pieces into bytes as its socket takes them, so that a slow trainer holds little of the server's memory.
import type { Pieces } from "../../common/http/encodings.js";
import { type Part, type Piece, sizeOf } from "../../common/stored-bytes.js";

const BATCH_BYTES = 2 * 2 ** 20;

const isPart = (piece: Piece): piece is Part => !(piece instanceof Uint8Array);

function* batchesOf(pieces: Pieces): Generator<Piece[]> {
  let [batch, size]: [Piece[], number] = [[], 0];
  for (const piece of pieces) {
    batch.push(piece);
    size += sizeOf([piece]);
    if (size < BATCH_BYTES) continue;
    yield batch;
    [batch, size] = [[], 0];
  }
  yield batch;
}

/** The next batch is read while one is sent. */
export async function* chunksOf(
  pieces: Pieces,
  read: (parts: Part[]) => Promise<readonly Uint8Array[]>,
): AsyncGenerator<Uint8Array> {
  async function load(batch: Piece[]): Promise<Uint8Array[]> {
    const parts = batch.filter(isPart);
    const loaded = (parts.length > 0 ? await read(parts) : []).values();
    return batch.map((piece) => (isPart(piece) ? (loaded.next().value as Uint8Array) : piece));
  }
  let ready = Promise.resolve<Uint8Array[]>([]);
  for (const batch of batchesOf(pieces)) {
    const next = load(batch);
    // Nobody awaits it if the trainer leaves first.
    next.catch(() => undefined);
    yield* await ready;
    ready = next;
  }
  yield* await ready;
}
