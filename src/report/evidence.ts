// How sure it is that two samples of values between 0 and 1 differ. Evidence is on the scale of z squared.
import { groupBy } from "../../common/group-by.js";
import { sum } from "./intervals.js";

export interface Observation {
  readonly value: number;
  /** Observations of one cluster can be alike for reasons of their own, as a group's episodes share a task. */
  readonly cluster: string;
  readonly task: string | null;
}

export interface Sample {
  readonly count: number;
  readonly mean: number;
}

const part = (p: number, q: number): number => (p > 0 && q > 0 ? p * Math.log(p / q) : 0);
const divergence = (p: number, q: number): number => part(p, q) + part(1 - p, 1 - q);

export const sampleOf = (observations: readonly Observation[]): Sample => ({
  count: observations.length,
  mean: sum(observations.map(({ value }) => value)) / observations.length,
});

/** The likelihood ratio of independent coin flips. Unlike a z-test, it does not overrate a few rare events. */
export function independentEvidence(a: Sample, b: Sample): number {
  if (a.count === 0 || b.count === 0) return 0;
  const mean = (a.count * a.mean + b.count * b.mean) / (a.count + b.count);
  return 2 * (a.count * divergence(a.mean, mean) + b.count * divergence(b.mean, mean));
}

/** Discounts by how much more the clusters scatter than coins would. With few events, it assumes the worst. */
function clusteredEvidence(sides: readonly [Observation[], Observation[]]): number {
  const clusters = sides.map((side) => [...groupBy(side, ({ cluster }) => cluster).values()].map(sampleOf));
  const [before, after] = [sampleOf(sides[0]), sampleOf(sides[1])];
  const size = sum(clusters.flat().map(({ count }) => count ** 2)) / (before.count + after.count);
  let [scatter, ofCoins] = [size ** 2, size];
  for (const [at, { count, mean }] of [before, after].entries()) {
    const side = clusters[at] ?? [];
    scatter += sum(side.map((cluster) => (cluster.count * (cluster.mean - mean)) ** 2));
    ofCoins += count * (1 - 1 / side.length) * mean * (1 - mean);
  }
  return (independentEvidence(before, after) * ofCoins) / scatter;
}

/** The two sides over the tasks that both have, weighted to the same mix. Null when they share none. */
export function onSharedTasks(before: Observation[], after: Observation[]): [Sample, Sample] | null {
  const earlier = groupBy(before, ({ task }) => task);
  const pairs = [...groupBy(after, ({ task }) => task)].flatMap(([task, later]) => {
    const same = task === null ? undefined : earlier.get(task);
    if (!same) return [];
    return { samples: [sampleOf(same), sampleOf(later)] as const, weight: 1 / (1 / same.length + 1 / later.length) };
  });
  const total = sum(pairs.map(({ weight }) => weight));
  const weighted = (side: 0 | 1): Sample => ({
    count: total ** 2 / sum(pairs.map(({ samples, weight }) => weight ** 2 / samples[side].count)),
    mean: sum(pairs.map(({ samples, weight }) => weight * samples[side].mean)) / total,
  });
  return pairs.length > 0 ? [weighted(0), weighted(1)] : null;
}

/** Tasks that both sides share cannot explain a difference, so there the episodes count one by one. */
export function evidenceOf(before: Observation[], after: Observation[]): number {
  if (before.length === 0 || after.length === 0) return 0;
  const shared = onSharedTasks(before, after);
  const agrees = shared && (shared[1].mean - shared[0].mean) * (sampleOf(after).mean - sampleOf(before).mean) > 0;
  return Math.max(clusteredEvidence([before, after]), agrees ? independentEvidence(...shared) : 0);
}

/** The difference of the means, in standard deviations of one observation. It is at most 10 either way. */
export function effectSize(before: Observation[], after: Observation[]): number {
  const variance = (side: Observation[], { mean }: Sample): number =>
    sum(side.map(({ value }) => (value - mean) ** 2)) / side.length;
  const [a, b] = [sampleOf(before), sampleOf(after)];
  const spread = Math.sqrt((variance(before, a) + variance(after, b)) / 2);
  return (b.mean - a.mean) / Math.max(spread, Math.abs(b.mean - a.mean) / 10, Number.MIN_VALUE);
}

/** Between like samples, as the greater of two tests gives it. */
const MEDIAN_EVIDENCE = 0.7;
const FEWEST_NEIGHBOURS = 8;

/**
 * Takes the evidence between neighbouring steps, and gives how much more they differ than chance explains, as a rule.
 * Weights wobble from one version to the next, and a few real changes do not move a median.
 */
export function usualScatter(gaps: readonly number[]): number {
  if (gaps.length < FEWEST_NEIGHBOURS) return 1;
  return Math.max((gaps.toSorted((a, b) => a - b)[(gaps.length - 1) >> 1] ?? 0) / MEDIAN_EVIDENCE, 1);
}

/** The evidence that chance alone reaches in about one of 100 searches, each of so many tests. */
export const evidenceNeeded = (tests: number): number => 2 * Math.log(10 * Math.max(tests, 10));
