import { createHash } from "node:crypto";

/** A stream of numbers in [0, 1) for each name, so that one part's draws do not shift another's. */
export function seeded(...names) {
  let drawn = 0;
  return () => createHash("sha256").update(`${names} ${drawn++}`).digest().readUInt32LE() / 2 ** 32;
}
