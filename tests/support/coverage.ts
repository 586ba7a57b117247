// How often the intervals of scores cover the truth, on made-up populations of tasks.
import { compareRewards } from "../../src/report/difference.js";
import { scoresOf } from "../../src/report/scores.js";
import { seeded } from "./simulated-run.js";

/** Each population has so many tasks, from which every trial draws its own. */
const POOL = 5000;

const chanceAt = (odds) => 1 / (1 + Math.exp(-odds));
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** A task that passes with this chance. */
export const coin = (chance) => ({
  play: ({ uniform }) => Number(uniform() < chance),
  mean: chance,
  passAt: (k) => 1 - (1 - chance) ** k,
});

/** Log odds of a pass are normal over tasks. `gain` is added to them. */
const coins = (middle, spread) => (leaning, gain) => coin(chanceAt(middle + spread * leaning + gain));

/** A task whose rewards have this mean, times noise. None of them passes. */
const scored = (size, noise) => ({ play: (random) => size * noise(random), mean: size });

export const POPULATIONS = {
  middling: coins(0, 1.5),
  easy: coins(2, 2),
  hard: coins(-2, 2),
  "mostly solved always or never": coins(-0.5, 5),
  "all alike": coins(-0.5, 0.3),
  "rare passes, and 0.1 for the format": (leaning, gain) => {
    const task = coins(-3.3, 1.5)(leaning, gain);
    const play = (random) => task.play(random) || 0.1 * Number(random.uniform() < 0.5);
    return { ...task, play, mean: task.mean + 0.05 * (1 - task.mean) };
  },
  "partial credit": (leaning, gain) => scored(chanceAt(leaning + gain) / 2, ({ uniform }) => 2 * uniform()),
  "rewards near 0.003": (leaning, gain) => scored(chanceAt(leaning + gain) / 160, ({ uniform }) => 2 * uniform()),
  "rewards of any sign": (leaning, gain) => ({ play: ({ normal }) => leaning + gain + normal(), mean: leaning + gain }),
  "rewards with a long tail": (leaning, gain) =>
    scored(Math.exp(0.7 * leaning + gain / 4), ({ normal }) => Math.exp(0.5 * normal() - 0.125)),
};

/** Each task before and after a change that helps most of them, and harms some. */
export function poolOf(population, seed = 1) {
  const { normal } = seeded(seed);
  return Array.from({ length: POOL }, () => {
    const leaning = normal();
    return [population(leaning, 0), population(leaning, 0.5 + normal())];
  });
}

/**
 * Gives the percentage of trials in which each interval held the truth. With `lost`, that share of episodes has no
 * reward. With `apart`, the two sides draw separate tasks.
 */
export function coverage(pool, { tasks, n, trials, k = n, lost = 0, apart = false, seed = 2 }) {
  const random = seeded(seed);
  const truth = (score) => [0, 1].map((side) => mean(pool.map((task) => score(task[side]))));
  const ks = pool[0][0].passAt && k > 1 ? [k] : [];
  const [means, passes] = [truth((task) => task.mean), truth((task) => task.passAt?.(k))];
  const held = {};
  const note = (name, estimate, value) => {
    held[name] ??= [];
    if (estimate?.interval) held[name].push(Number(estimate.interval.low <= value && value <= estimate.interval.high));
  };
  for (let trial = 0; trial < trials; trial++) {
    const sides = [new Map(), new Map()];
    for (let at = 0; at < tasks; at++) {
      const shared = random.pick(pool);
      for (const side of [0, 1]) {
        const task = (apart ? random.pick(pool) : shared)[side];
        const rewards = [];
        for (let sample = 0; sample < n; sample++) if (random.uniform() >= lost) rewards.push(task.play(random));
        if (rewards.length > 0) sides[side].set(apart ? `${side} ${at}` : `${at}`, rewards);
      }
    }
    const [scores, difference] = [scoresOf(sides[0], ks), compareRewards(...sides, ks)];
    note("mean", scores.reward, means[0]);
    note("difference", difference.reward, means[1] - means[0]);
    if (ks.length === 0) continue;
    note("pass@k", scores.passAtK[0], passes[0]);
    note("its difference", difference.pass_at_k[0], passes[1] - passes[0]);
  }
  return Object.fromEntries(Object.entries(held).map(([name, all]) => [name, 100 * mean(all)]));
}
