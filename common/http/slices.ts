import type { Writable } from "node:stream";
import { setImmediate } from "node:timers/promises";

/** To a quick reader, one write copies many megabytes before it returns. So much takes a fraction of a millisecond. */
export const SLICE_BYTES = 256 * 1024;

let lastTurn: Promise<void> = Promise.resolve();

/** Resolves in a later turn of the event loop, which no other slice has. So many transfers at once hold it no longer than one. */
export function turnForSlice(): Promise<void> {
  lastTurn = lastTurn.then(() => setImmediate());
  return lastTurn;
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

/** Other calls are served between the slices. Resolves once the socket is done with all, or has closed. */
export async function writeInSlices(out: Writable, chunks: readonly Uint8Array[]): Promise<void> {
  let inTurn = 0;
  for (const [index, chunk] of chunks.entries())
    for (let at = 0; at < chunk.length; at += SLICE_BYTES) {
      if (out.destroyed) return;
      const slice = chunk.subarray(at, at + SLICE_BYTES);
      inTurn += slice.length;
      if (inTurn < SLICE_BYTES && index < chunks.length - 1) {
        out.write(slice);
        continue;
      }
      await written(out, slice);
      // A write that the kernel takes at once is reported within the same turn of the event loop.
      if (inTurn >= SLICE_BYTES) await turnForSlice();
      inTurn = 0;
    }
}
