// Mean reward and pass@k, from each task's rewards.
import { groupBy } from "../../common/group-by.js";
import type { EpisodeSummary } from "../records/summary.js";
import { average, type Estimate, lackPasses, meanEstimate, rangeOf, SHARES, withUnseenPasses } from "./intervals.js";

/** Each task's rewards, of which it has at least one. */
export type TaskRewards = ReadonlyMap<string, readonly number[]>;

export interface PassAtK extends Estimate {
  readonly k: number;
}

export interface Scores {
  /** Those with a reward. */
  readonly tasks: number;
  /** Each episode counts once. */
  readonly reward: Estimate | null;
  /** Each task counts once, if it has k rewards. A k that no task reaches is left out. */
  readonly passAtK: readonly PassAtK[];
}

export const isPass = (reward: number): boolean => reward >= 1;

/** The chance that k of these episodes, drawn without replacement, hold a pass. It is an unbiased estimate of pass@k. */
export function passChance(rewards: readonly number[], k: number): number {
  const failures = rewards.length - rewards.filter(isPass).length;
  let allFail = 1;
  for (let drawn = 0; drawn < k; drawn++) allFail *= Math.max(failures - drawn, 0) / (rewards.length - drawn);
  return 1 - allFail;
}

export function scoresOf(byTask: TaskRewards, ks: readonly number[]): Scores {
  const tasks = [...byTask.values()];
  const means = tasks.map((rewards) => ({ value: average(rewards), weight: rewards.length }));
  const passAtK = ks.flatMap((k) => {
    const chances = tasks.flatMap((rewards) =>
      rewards.length < k ? [] : { value: passChance(rewards, k), weight: 1 },
    );
    return chances.length > 0 ? { k, ...meanEstimate(chances, SHARES) } : [];
  });
  const all = tasks.flat();
  const reward = tasks.length > 0 ? meanEstimate(means, rangeOf(all, tasks.length)) : null;
  return { tasks: tasks.length, reward: reward && lackPasses(all) ? withUnseenPasses(reward) : reward, passAtK };
}

/** A session that names no task is taken to share one with its group, or else with nothing. */
const taskKey = ({ taskId, groupId, key }: EpisodeSummary): string => taskId ?? groupId ?? key;

/** Each episode's last attempt, if it has ended. A fork starts halfway, so forks count only where there is nothing else. */
export function scoredAmong(summaries: readonly EpisodeSummary[]): EpisodeSummary[] {
  const ended = summaries.filter(({ outcome, replaced }) => outcome !== null && !replaced);
  const whole = ended.filter(({ isFork }) => !isFork);
  return whole.length > 0 ? whole : ended;
}

function rewardsBy<T extends Pick<EpisodeSummary, "reward">>(
  episodes: readonly T[],
  taskOf: (each: T) => string,
): TaskRewards {
  const rewarded = episodes.filter(({ reward }) => reward !== null);
  return new Map(
    [...groupBy(rewarded, taskOf)].map(([task, some]) => [task, some.map(({ reward }) => Number(reward))]),
  );
}

export const rewardsByTask = (episodes: readonly EpisodeSummary[]): TaskRewards => rewardsBy(episodes, taskKey);

export interface RunReward {
  readonly taskId: string;
  readonly reward: number | null;
  readonly forkedFrom: object | null;
}

/** Of one `run` with groups of `n`, which are all forks or none. */
export function scoresOfRun(episodes: readonly RunReward[], n: number): Scores {
  const ks = episodes[0]?.forkedFrom ? [] : [...new Set([1, n])];
  return scoresOf(
    rewardsBy(episodes, ({ taskId }) => taskId),
    ks,
  );
}

/** The size of the sets that hold most of the episodes. */
function usualSize(episodes: readonly EpisodeSummary[], setOf: (each: EpisodeSummary) => string): number {
  const sets = groupBy(episodes, setOf).values();
  const sizes = [...groupBy(sets, ({ length }) => length)].map(([n, some]) => ({ n, episodes: n * some.length }));
  return sizes.sort((a, b) => b.episodes - a.episodes || b.n - a.n)[0]?.n ?? 1;
}

/** Those that were asked for, or else 1, 2, 4 and so on, up to a group's size. Forks have no pass@k. */
export function ksFor(episodes: readonly EpisodeSummary[], asked: readonly number[] = []): number[] {
  if (episodes.some(({ isFork }) => isFork)) return [];
  if (asked.length > 0) return [...new Set(asked)].sort((a, b) => a - b);
  const ofGroups = usualSize(episodes, ({ groupId, key }) => groupId ?? key);
  // Some trainers submit each try at a task as a group of its own.
  const n = ofGroups > 1 ? ofGroups : usualSize(episodes, taskKey);
  return [...Array.from({ length: Math.ceil(Math.log2(n)) }, (_, power) => 2 ** power), n];
}
