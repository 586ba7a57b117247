import { digestOf } from "./digest.js";

/** Numbers in [0, 1), by Mulberry32. */
export function seededRandom(...seed: unknown[]): () => number {
  let state = Number.parseInt(digestOf(seed).slice(0, 8), 16);
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}
