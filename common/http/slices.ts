import type { Writable } from "node:stream";
import { Slices } from "../async.js";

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
 * To a quick reader, one write would copy many megabytes before it returned. Resolves once the socket is done with all, or
 * has closed.
 */
export async function writeInSlices(out: Writable, chunks: readonly Uint8Array[]): Promise<void> {
  const slices = new Slices();
  for (const [index, chunk] of chunks.entries())
    for (let at = 0; at < chunk.length; at += Slices.BYTES) {
      if (out.destroyed) return;
      const slice = chunk.subarray(at, at + Slices.BYTES);
      if (chunk.length < Slices.BYTES && index < chunks.length - 1) out.write(slice);
      else await written(out, slice);
      await slices.did(slice.length);
    }
}
