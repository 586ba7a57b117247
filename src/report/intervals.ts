// 95% intervals that take each task as one draw, since its episodes are alike. `npm run bench intervals` measures their coverage.

export interface Interval {
  readonly low: number;
  readonly high: number;
}

export interface Estimate {
  readonly value: number;
  /** Null with one task, which says nothing of how tasks differ. */
  readonly interval: Interval | null;
  /** How many it rests on. */
  readonly tasks: number;
}

/** One task's score, and how much it counts. */
export interface TaskScore {
  readonly value: number;
  readonly weight: number;
}

export const SHARES: Interval = { low: 0, high: 1 };

const Z = 1.959963984540054;
const FIRST_T_QUANTILES = [12.7062047, 4.3026527, 3.1824463, 2.7764451];
/** A variance that rests on so many tasks is half trusted, and for the rest tasks are taken to scatter as coins do. */
const FEW_TASKS = 2;
/** An event that none of n tasks showed has a chance below this over n, with 90% confidence. */
const UNSEEN_EVENTS = Math.log(10);

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);
export const average = (values: readonly number[]): number => sum(values) / values.length;

/** Student's 97.5% point. From five degrees of freedom on, Fisher's series is right to three decimals. */
export function tQuantile(degrees: number): number {
  const terms = [
    Z,
    (Z ** 3 + Z) / 4,
    (5 * Z ** 5 + 16 * Z ** 3 + 3 * Z) / 96,
    (3 * Z ** 7 + 19 * Z ** 5 + 17 * Z ** 3 - 15 * Z) / 384,
    (79 * Z ** 9 + 776 * Z ** 7 + 1482 * Z ** 5 - 1920 * Z ** 3 - 945 * Z) / 92160,
  ];
  const whole = Math.max(Math.round(degrees), 1);
  return FIRST_T_QUANTILES[whole - 1] ?? sum(terms.map((term, power) => term / whole ** power));
}

/** Wilson's score interval for a share of so many coin flips. */
export function wilson(share: number, flips: number): Interval {
  const pull = Z ** 2 / flips;
  const reach = Math.sqrt(pull * share * (1 - share) + pull ** 2 / 4);
  return { low: (share + pull / 2 - reach) / (1 + pull), high: (share + pull / 2 + reach) / (1 + pull) };
}

/** Where rewards can lie, to judge by these. An extreme that came twice is a limit, and one that came once may be passed. */
export function rangeOf(rewards: readonly number[], tasks: number): Interval {
  const sorted = Float64Array.from(rewards).sort();
  const [least = 0, most = 0] = [sorted[0], sorted.at(-1)];
  if (least === most) return { low: Math.min(least, 0), high: Math.max(most, 1) };
  const room = ((most - least) * tQuantile(tasks - 1)) / tasks;
  return {
    low: sorted[1] === least ? least : Math.max(least - room, least >= 0 ? 0 : -Infinity),
    high: sorted.at(-2) === most ? most : Math.min(most + room, most <= 1 ? 1 : Infinity),
  };
}

/** Rewards that come in grades, such as 0.1 for the format alone, and of which none is yet the pass that may lie above. */
export function lackPasses(rewards: readonly number[]): boolean {
  const most = rewards.reduce((a, b) => Math.max(a, b), -Infinity);
  return most < 1 && rewards.indexOf(most) !== rewards.lastIndexOf(most);
}

/** Reaches as high as passes that no task showed could lift it. */
export function withUnseenPasses({ value, interval, tasks }: Estimate): Estimate {
  const lifted = value + (1 - value) * Math.min(UNSEEN_EVENTS / tasks, 1);
  return { value, interval: interval && { low: interval.low, high: Math.max(interval.high, lifted) }, tasks };
}

/**
 * Wilson's interval, for as many coin flips as would scatter like these tasks (Korn and Graubard's effective size). Unlike
 * a t interval, it leans away from the nearer end of the range, and does not shrink to nothing there.
 */
export function meanEstimate(scores: readonly TaskScore[], { low, high }: Interval): Estimate {
  const total = sum(scores.map(({ weight }) => weight));
  const value = sum(scores.map((score) => score.weight * score.value)) / total;
  if (scores.length < 2) return { value, interval: null, tasks: scores.length };

  const width = high - low;
  const share = Math.min(Math.max((value - low) / width, 0), 1);
  const squaredWeights = sum(scores.map(({ weight }) => weight ** 2));
  const tasks = total ** 2 / squaredWeights;
  const variance = sum(scores.map((score) => ((score.weight * (score.value - value)) / width) ** 2)) / squaredWeights;
  // How many tasks keep the mean from the nearer end. The variance is known only from those.
  const gap = Math.min(share, 1 - share);
  const telling = gap > 0 ? (tasks * gap ** 2) / (gap ** 2 + variance) : 0;
  const doubt = 1 / (1 + (telling / FEW_TASKS) ** 2);
  const againstCoins = gap > 0 && variance > 0 ? doubt + ((1 - doubt) * variance) / (gap * (1 - gap)) : doubt;
  const flips = Math.max(((tasks - 1) / againstCoins) * (Z / tQuantile(tasks - 1)) ** 2, tasks);

  const found = wilson(share, flips);
  // Wilson's interval is too sure that a lone event is not rare.
  const isLone = telling < 1.5;
  const interval = {
    low: isLone && share < 0.5 ? low : low + width * found.low,
    high: isLone && share > 0.5 ? high : low + width * found.high,
  };
  return { value, interval, tasks: scores.length };
}

/**
 * The mean of each task's change, none of which can exceed `widest`. It is a t interval, with room for changes that no
 * task showed, which are as large as the largest that one did, or as `unseen`.
 */
export function changeEstimate(changes: readonly number[], widest: number, unseen = 0): Estimate {
  const [tasks, value] = [changes.length, average(changes)];
  if (tasks < 2) return { value, interval: null, tasks };
  const error = Math.sqrt(sum(changes.map((change) => (change - value) ** 2)) / (tasks - 1) / tasks);
  const largest = changes.reduce((most, change) => Math.max(most, Math.abs(change)), unseen) || widest;
  const reach = Math.max(tQuantile(tasks - 1) * error, (largest * UNSEEN_EVENTS) / tasks);
  return { value, interval: { low: Math.max(value - reach, -widest), high: Math.min(value + reach, widest) }, tasks };
}

/** The difference of two estimates from separate tasks, by Newcombe's method. */
export function unpairedEstimate(before: Estimate, after: Estimate): Estimate {
  const value = after.value - before.value;
  const interval = before.interval &&
    after.interval && {
      low: value - Math.hypot(after.value - after.interval.low, before.interval.high - before.value),
      high: value + Math.hypot(after.interval.high - after.value, before.value - before.interval.low),
    };
  return { value, interval, tasks: before.tasks + after.tasks };
}
