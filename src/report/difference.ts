// How much better one set of episodes scored than another, and on which tasks.
import type { EpisodeSummary } from "../records/summary.js";
import { naturalOrder } from "./format.js";
import { average, changeEstimate, type Estimate, lackPasses, rangeOf, unpairedEstimate } from "./intervals.js";
import { ksFor, passChance, rewardsByTask, scoredAmong, scoresOf, type TaskRewards } from "./scores.js";

/** Its value is `after` less `before`. */
export interface Gain extends Estimate {
  readonly before: number;
  readonly after: number;
}

/** A task's mean reward on each side. */
export interface TaskChange {
  readonly task_id: string;
  readonly before: number;
  readonly after: number;
}

export interface Difference {
  /** Each task that both sides have is compared with itself, and counts once. If not, the sides are compared whole. */
  readonly paired: boolean;
  /** These three count tasks with a reward. */
  readonly shared_tasks: number;
  readonly only_before: number;
  readonly only_after: number;
  readonly reward: Gain;
  readonly pass_at_k: readonly (Gain & { readonly k: number })[];
  /** The largest change first. */
  readonly won: readonly TaskChange[];
  readonly lost: readonly TaskChange[];
  readonly tied: number;
}

type Gains = Pick<Difference, "reward" | "pass_at_k">;
type Pair = readonly [before: readonly number[], after: readonly number[]];

/** Sums of the same numbers in another order differ by about this share. */
const ROUNDING = 1e-12;

const changeOf = (before: number, after: number): number =>
  Math.abs(after - before) > ROUNDING * Math.max(Math.abs(before), Math.abs(after)) ? after - before : 0;

function pairedGain(
  pairs: readonly Pair[],
  score: (rewards: readonly number[]) => number,
  widest: number,
  unseen = 0,
): Gain {
  const scores = pairs.map(([before, after]) => ({ before: score(before), after: score(after) }));
  const [before, after] = [average(scores.map((each) => each.before)), average(scores.map((each) => each.after))];
  const changes = scores.map((each) => changeOf(each.before, each.after));
  return { before, after, ...changeEstimate(changes, widest, unseen), value: changeOf(before, after) };
}

function pairedGains(pairs: readonly Pair[], ks: readonly number[]): Gains {
  const all = pairs.flat(2);
  const { low, high } = rangeOf(all, pairs.length);
  const toPass = lackPasses(all) ? 1 - low : 0;
  return {
    reward: pairedGain(pairs, average, Math.max(high - low, toPass), toPass),
    pass_at_k: ks.flatMap((k) => {
      const full = pairs.filter((pair) => pair.every(({ length }) => length >= k));
      return full.length > 0 ? { k, ...pairedGain(full, (rewards) => passChance(rewards, k), 1) } : [];
    }),
  };
}

function unpairedGains(before: TaskRewards, after: TaskRewards, ks: readonly number[]): Gains | null {
  const [earlier, later] = [scoresOf(before, ks), scoresOf(after, ks)];
  if (!earlier.reward || !later.reward) return null;
  const gain = (a: Estimate, b: Estimate): Gain => ({ before: a.value, after: b.value, ...unpairedEstimate(a, b) });
  return {
    reward: gain(earlier.reward, later.reward),
    pass_at_k: earlier.passAtK.flatMap((first) => {
      const second = later.passAtK.find(({ k }) => k === first.k);
      return second ? { k: first.k, ...gain(first, second) } : [];
    }),
  };
}

/** Null when a side has no reward. */
export function compareRewards(before: TaskRewards, after: TaskRewards, ks: readonly number[]): Difference | null {
  const shared = [...before].flatMap(([task, earlier]) => {
    const later = after.get(task);
    return later ? { task, pair: [earlier, later] as Pair } : [];
  });
  const pairs = shared.map(({ pair }) => pair);
  // A few tasks in common, as two steps of training have by chance, do not stand for the sides. One gives no interval.
  const fewest = Math.min(before.size, after.size);
  const paired = pairs.length >= Math.max(fewest / 2, fewest === 1 ? 1 : 2);
  const gains = paired ? pairedGains(pairs, ks) : unpairedGains(before, after, ks);
  if (!gains) return null;
  const sizeOf = (task: TaskChange): number => changeOf(task.before, task.after);
  const changed = shared
    .map(({ task, pair }) => ({ task_id: task, before: average(pair[0]), after: average(pair[1]) }))
    .filter(sizeOf)
    .sort((a, b) => changeOf(Math.abs(sizeOf(a)), Math.abs(sizeOf(b))) || naturalOrder(a.task_id, b.task_id));
  return {
    paired,
    shared_tasks: pairs.length,
    only_before: before.size - pairs.length,
    only_after: after.size - pairs.length,
    ...gains,
    won: changed.filter((task) => sizeOf(task) > 0),
    lost: changed.filter((task) => sizeOf(task) < 0),
    tied: pairs.length - changed.length,
  };
}

/** With no `ks`, it takes the usual ones of the side with the smaller groups. */
export function differenceOf(
  before: readonly EpisodeSummary[],
  after: readonly EpisodeSummary[],
  ks: readonly number[] = [],
): Difference | null {
  const [earlier, later] = [scoredAmong(before), scoredAmong(after)];
  const [some, others] = [ksFor(earlier, ks), ksFor(later, ks)];
  const fewer = (some.at(-1) ?? 0) < (others.at(-1) ?? 0) ? some : others;
  return compareRewards(rewardsByTask(earlier), rewardsByTask(later), fewer);
}
