import { once } from "../../common/async.js";
import { groupBy } from "../../common/group-by.js";
import type { EpisodeSummary } from "../records/summary.js";
import type { Change } from "./change.js";
import {
  effectSize,
  evidenceOf,
  independentEvidence,
  type Observation,
  onSharedTasks,
  type Sample,
  sampleOf,
  usualScatter,
} from "./evidence.js";
import { meanOf } from "./figures.js";
import { amount, percent, rewardText } from "./format.js";
import type { Signal } from "./signals.js";

/** The steps from `start` up to `at`, against those from `at` up to `end`. */
export interface Split {
  readonly start: number;
  readonly at: number;
  readonly end: number;
}

interface Reading extends Observation {
  readonly raw: number;
  readonly episode: EpisodeSummary;
}

/** In standard deviations of one episode. With enough episodes, a change of no importance would be certain too. */
const SMALLEST_EFFECT = 0.2;
const MOST_NEIGHBOURS = 40;
const NOTHING = { count: 0, sum: 0 };

/** Maps values to between 0 and 1. The outer hundredths are cut off, so that one wild reward does not flatten the rest. */
function scaleOf(values: readonly number[]): (value: number) => number {
  const sorted = Float64Array.from(values).sort();
  const range = (cut: number): [number, number] => [sorted[cut] ?? 0, sorted.at(-1 - cut) ?? 0];
  const inner = range(Math.floor(sorted.length / 100));
  const [low, high] = inner[0] < inner[1] ? inner : range(0);
  return (value) => (high > low ? Math.min(Math.max((value - low) / (high - low), 0), 1) : 0);
}

/** One signal's values, step by step. */
export class Series {
  /** False when all its values are equal. */
  readonly varies: boolean;
  private readonly scale: (value: number) => number;
  /** The count and the sum of the values before each step. */
  private readonly totals = [NOTHING];
  private readonly scatter = once(() => {
    const first = Math.max(this.sets.length - MOST_NEIGHBOURS, 1);
    const splits = this.sets
      .slice(first)
      .map((_, at) => ({ start: first + at - 1, at: first + at, end: first + at + 1 }));
    return usualScatter(splits.map((split) => evidenceOf(...this.readings(split))));
  });

  constructor(
    readonly signal: Signal,
    private readonly sets: readonly (readonly EpisodeSummary[])[],
  ) {
    const values = sets.map((summaries) => summaries.map(signal.measure).filter((value) => value !== null));
    const all = values.flat();
    this.varies = all.some((value) => value !== all[0]);
    this.scale = signal.isMean ? scaleOf(all) : (value) => value;
    let [count, sum] = [0, 0];
    for (const step of values) {
      count += step.length;
      for (const value of step) sum += this.scale(value);
      this.totals.push({ count, sum });
    }
  }

  /** A quick measure of a move in one direction, as if no two episodes had anything in common. */
  rough({ start, at, end }: Split, direction: number): number {
    const [before, after] = [this.sample(start, at), this.sample(at, end)];
    return (after.mean - before.mean) * direction > 0 ? independentEvidence(before, after) : 0;
  }

  /** Null unless the change is both sure and large enough to matter. */
  change(split: Split, needed: number): Change | null {
    const moved = (direction: number): boolean => this.rough(split, direction) > 1;
    // Fewer new tasks only means that an epoch has ended.
    if (!moved(1) && (this.signal.tier === "tasks" || !moved(-1))) return null;
    const [before, after] = this.readings(split);
    const size = effectSize(before, after);
    if (Math.abs(size) < SMALLEST_EFFECT) return null;
    const evidence = evidenceOf(before, after);
    if (evidence < needed || evidence < needed * this.scatter()) return null;

    const { what, tier, name, isMean, worse } = this.signal;
    const [from = 0, to = 0] = [before, after].map((side) => meanOf(side, ({ raw }) => raw) ?? 0);
    const shown = what === "reward" ? rewardText : isMean ? amount : percent;
    const text = `${name} ${to > from ? "rose" : "fell"} from ${shown(from)} to ${shown(to)}${this.remark(before, after)}`;
    return { what, tier, before: from, after: to, harm: size * worse || 0, text };
  }

  private remark(before: Reading[], after: Reading[]): string {
    if (this.signal.tier === "infrastructure") {
      const details = after.flatMap(({ raw, episode }) => (raw > 0 && episode.reward === null && episode.detail) || []);
      const [commonest] = [...groupBy(details, String).values()].sort((a, b) => b.length - a.length);
      return commonest ? `, most often with: ${commonest[0]}` : "";
    }
    if (this.signal.what !== "reward") return "";
    const unscaled = (side: Reading[]): Observation[] => side.map((each) => ({ ...each, value: each.raw }));
    const shared = onSharedTasks(unscaled(before), unscaled(after));
    if (!shared) return ", with no task in common";
    const [from, to] = shared.map(({ mean }) => rewardText(mean));
    const isSame =
      from === rewardText(sampleOf(unscaled(before)).mean) && to === rewardText(sampleOf(unscaled(after)).mean);
    return isSame ? "" : `, and on the tasks in common it went from ${from} to ${to}`;
  }

  private sample(from: number, to: number): Sample {
    const [first = NOTHING, last = NOTHING] = [this.totals[from], this.totals[to]];
    const count = last.count - first.count;
    return { count, mean: (last.sum - first.sum) / count };
  }

  private readings({ start, at, end }: Split): [Reading[], Reading[]] {
    const read = (episode: EpisodeSummary): Reading | [] => {
      const raw = this.signal.measure(episode);
      const cluster = this.signal.isIndependent ? episode.key : (episode.groupId ?? episode.taskId ?? episode.key);
      return raw === null ? [] : { raw, value: this.scale(raw), cluster, task: episode.taskId, episode };
    };
    return [this.sets.slice(start, at).flat().flatMap(read), this.sets.slice(at, end).flat().flatMap(read)];
  }
}
