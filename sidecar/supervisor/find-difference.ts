// Finds what a body shares with an earlier one. Agents add to the middle of a body, and some also edit it elsewhere.
import { type Bodies, type Difference, MAX_STEPS, type Step } from "../link/difference.js";
import { sameRun, sameRunBefore } from "../link/same-run.js";

/** A shorter match is not worth a step. */
const LEAST_MATCH = 48;
/** Bounds the search, as a multiple of the base's length. */
const MAX_PASSES = 32;
/** What a search counts for at least. */
const SEARCH_BYTES = 1024;
const SMALL_BASE_BYTES = 16 * 1024;

/** `head` is how many bytes both begin with. */
function stepsTo(body: Buffer, base: Buffer, head: number): Step[] {
  const tail = sameRunBefore(body, body.length, base, base.length, Math.min(body.length, base.length) - head);
  const end = body.length - tail;
  const unmatched = base.subarray(0, base.length - tail);
  const steps: Step[] = [];
  let done = 0;
  const copy = (at: number, from: number, length: number): void => {
    if (length < LEAST_MATCH) return;
    if (at > done) steps.push({ from: undefined, length: at - done });
    steps.push({ from, length });
    done = at + length;
  };

  copy(0, 0, head);
  let next = head;
  let budget = unmatched.length - head < LEAST_MATCH ? 0 : MAX_PASSES * Math.max(base.length, SMALL_BASE_BYTES);
  for (let at = head; at + LEAST_MATCH <= end && budget > 0 && steps.length < MAX_STEPS - 4; ) {
    const sample = body.subarray(at, at + LEAST_MATCH);
    // Most often it goes on after the last match, which can also have been one by chance.
    const ahead = unmatched.indexOf(sample, next);
    const found = ahead < 0 && next > head ? unmatched.subarray(0, next).indexOf(sample, head) : ahead;
    budget -= SEARCH_BYTES + (ahead < 0 ? unmatched.length - head : ahead - next);
    if (found < 0) {
      // A match is followed backwards too, so the longer the new text, the fewer samples of it are needed.
      at += Math.max(LEAST_MATCH, (at - done) >> 1);
      continue;
    }
    const before = sameRunBefore(body, at, base, found, Math.min(at - done, found));
    const after = sameRun(body, at, base, found, Math.min(end - at, base.length - found));
    copy(at - before, found - before, before + after);
    [at, next] = [done, found + after];
  }
  copy(end, unmatched.length, tail);
  if (done < body.length) steps.push({ from: undefined, length: body.length - done });
  return steps;
}

/** Against the body that begins most like it. Gives nothing where the whole body would be about as short. */
export function findDifference(body: Buffer, earlier: Bodies): { difference: Difference; added: Buffer[] } | undefined {
  let best: { id: string; base: Buffer; head: number } | undefined;
  for (const [id, rope] of earlier.all) {
    const base = rope.bytes();
    const head = sameRun(body, 0, base, 0, Math.min(body.length, base.length));
    // A few bytes more can be chance, as in an id, and the later body is then the better guess.
    if (!best || head + LEAST_MATCH >= best.head) best = { id, base, head };
  }
  const steps = best ? stepsTo(body, best.base, best.head) : [];
  if (!best || steps.every(({ from }) => from === undefined)) return undefined;
  const added: Buffer[] = [];
  let at = 0;
  for (const { from, length } of steps) {
    if (from === undefined) added.push(body.subarray(at, at + length));
    at += length;
  }
  return { difference: { base: best.id, steps }, added };
}
