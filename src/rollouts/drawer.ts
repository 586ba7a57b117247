// Which task to try next, from the rewards that each has had. It is pure.
import type { TaskRewards } from "../../runner/ledger/draws.js";

export interface Candidate {
  readonly id: string;
  rewards: readonly number[];
  triedAt: number | null;
  /** For groups of `weighedFor` episodes. */
  weight: number;
  weighedFor: number;
}

/** Few, since a policy that learns outgrows them. A larger group is kept whole. */
const KEPT_REWARDS = 16;
/** The weight of a reward that has not been seen yet, so that a few equal rewards say less than many. */
const DOUBT = 0.25;
/** No task waits much over 32 times as long as the most promising one. */
const LEAST_WEIGHT = 1 / 32;

/** That `n` rewards, drawn from these, are not all equal. It assumes nothing of their scale or of other tasks. */
export function chanceOfSignal(rewards: readonly number[], n: number): number {
  const counts = new Map<number, number>();
  for (const reward of rewards) counts.set(reward, (counts.get(reward) ?? 0) + 1);
  let chance = 1;
  for (const count of counts.values()) chance -= (count / (rewards.length + DOUBT)) ** n;
  return chance;
}

/**
 * The next task is the one with the longest wait times its weight. So each comes about as often as its weight says, and
 * the best few do not crowd out the others. What a task costs plays no part, since that would favour short work.
 */
export class Drawer {
  readonly candidates = new Map<string, Candidate>();
  private clock = 0;

  constructor(taskIds: Iterable<string>, remembered: Iterable<TaskRewards>) {
    for (const id of taskIds) this.candidates.set(id, { id, rewards: [], triedAt: null, weight: 0, weighedFor: 0 });
    for (const { id, rewards, triedAt } of remembered) {
      Object.assign(this.candidates.get(id) ?? {}, { rewards, triedAt });
      this.clock = Math.max(this.clock, triedAt);
    }
  }

  forget(): void {
    this.clock = 0;
    for (const task of this.candidates.values()) Object.assign(task, { rewards: [], triedAt: null });
  }

  /** Sends the task to the back of the queue. */
  begin(task: Candidate): TaskRewards {
    task.triedAt = ++this.clock;
    return { id: task.id, rewards: task.rewards, triedAt: task.triedAt };
  }

  /** Takes the rewards of a group that was begun. A null has no vote. */
  record(task: Candidate, rewards: readonly (number | null)[]): TaskRewards {
    const votes = rewards.filter((reward) => reward !== null);
    task.rewards = [...task.rewards, ...votes].slice(-Math.max(KEPT_REWARDS, votes.length));
    task.weighedFor = 0;
    return { id: task.id, rewards: task.rewards, triedAt: task.triedAt ?? this.clock };
  }

  /**
   * Gives the `most` best of the pool for groups of `n`, the best first, but for those that are begun meanwhile. It
   * reads the whole pool, so ask for many at once.
   */
  best(pool: readonly Candidate[], n: number, most: number, random: () => number): Generator<Candidate, void> {
    const now = this.clock;
    let [sum, known] = [0, 0];
    for (const task of pool) {
      if (task.rewards.length === 0) continue;
      if (task.weighedFor !== n) {
        task.weight = Math.max(chanceOfSignal(task.rewards, n) ** 3, LEAST_WEIGHT);
        task.weighedFor = n;
      }
      sum += task.weight;
      known++;
    }
    // A task with no rewards counts as an average one, and an untried one as if the pool had been gone through before.
    const usual = known > 0 ? sum / known : 1;
    const claims = new Float64Array(pool.length);
    pool.forEach(({ rewards, triedAt, weight }, at) => {
      // The jitter keeps the same tasks from coming together again and again.
      const waited = triedAt === null ? now + pool.length * random() : (now + 1 - triedAt) * (0.75 + random() / 2);
      claims[at] = waited * (rewards.length > 0 ? weight : usual);
    });
    const best = placesOfLargest(claims, most).map((at) => pool[at] as Candidate);
    return notBegunSince(now, best);
  }
}

/** It stands apart, so that an open draw holds on to nothing of the pool's size. */
function* notBegunSince(clock: number, tasks: readonly Candidate[]): Generator<Candidate, void> {
  for (const task of tasks) if ((task.triedAt ?? 0) <= clock) yield task;
}

/** The largest first. It sorts only those that are among the largest so far, which few are. */
function placesOfLargest(values: Float64Array, most: number): number[] {
  const largest = (places: number[]): number[] =>
    places.sort((a, b) => (values[b] as number) - (values[a] as number)).slice(0, most);
  let [places, bar]: [number[], number] = [[], -Infinity];
  values.forEach((value, at) => {
    if (value <= bar || places.push(at) < 2 * most) return;
    places = largest(places);
    bar = values[places.at(-1) as number] as number;
  });
  return largest(places);
}
