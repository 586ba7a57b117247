const BLOCK_BYTES = 32 * 1024;
const FEW_BYTES = 32;

/** For how many bytes, up to `most`, `a` from `aAt` on is the same as `b` from `bAt` on. */
export function sameRun(a: Buffer, aAt: number, b: Buffer, bAt: number, most: number): number {
  let run = 0;
  for (let size = BLOCK_BYTES; size >= FEW_BYTES && run < most; ) {
    const length = Math.min(size, most - run);
    if (a.compare(b, bAt + run, bAt + run + length, aAt + run, aAt + run + length) === 0) run += length;
    else size = length >> 1;
  }
  while (run < most && a[aAt + run] === b[bAt + run]) run++;
  return run;
}

/** As `sameRun`, backwards from the two ends. */
export function sameRunBefore(a: Buffer, aEnd: number, b: Buffer, bEnd: number, most: number): number {
  let run = 0;
  for (let size = BLOCK_BYTES; size >= FEW_BYTES && run < most; ) {
    const length = Math.min(size, most - run);
    if (a.compare(b, bEnd - run - length, bEnd - run, aEnd - run - length, aEnd - run) === 0) run += length;
    else size = length >> 1;
  }
  while (run < most && a[aEnd - run - 1] === b[bEnd - run - 1]) run++;
  return run;
}
