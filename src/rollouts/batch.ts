// The tasks of one draw: which are in its batch, and which to try next. It is pure.
import { seededRandom } from "../../common/seeded-random.js";
import type { Candidate, Drawer } from "./drawer.js";

/** A task that has had no signal so often in one draw is no better a choice than a second group of another. */
const TRIES = 3;
const FEWEST_RANKED = 256;

interface BatchShape {
  /** It seeds the order among tasks that are equally due. */
  readonly id: string;
  readonly count: number;
  readonly n: number;
}

export class Batch {
  started = 0;
  /** Those that have not been dropped. */
  size = 0;
  /** For each task, `TRIES` for a group in the batch, and 1 for a dropped one. */
  private readonly uses = new Map<string, number>();
  private readonly random: () => number;
  private ranked: { readonly tier: number; readonly tasks: Iterator<Candidate, void> } | undefined;

  constructor(
    private readonly drawer: Drawer,
    private readonly pool: readonly Candidate[],
    private readonly shape: BatchShape,
  ) {
    this.random = seededRandom(shape.id);
  }

  get isEmpty(): boolean {
    return this.pool.length === 0;
  }

  /** The pool must not be empty. */
  next(): Candidate {
    const waiting = this.ranked?.tasks.next().value;
    if (waiting) return waiting;
    const tierOf = ({ id }: Candidate): number => Math.floor((this.uses.get(id) ?? 0) / TRIES);
    const tier = this.uses.size > 0 ? this.pool.reduce((least, task) => Math.min(least, tierOf(task)), Infinity) : 0;
    const open = this.uses.size > 0 ? this.pool.filter((task) => tierOf(task) === tier) : this.pool;
    const { count, n } = this.shape;
    this.ranked = { tier, tasks: this.drawer.best(open, n, Math.max(2 * count, FEWEST_RANKED), this.random) };
    return this.ranked.tasks.next().value as Candidate;
  }

  add(taskId: string): void {
    this.started++;
    this.size++;
    this.uses.set(taskId, (this.uses.get(taskId) ?? 0) + TRIES);
  }

  drop(taskId: string): void {
    this.size--;
    this.uses.set(taskId, (this.uses.get(taskId) ?? 0) - TRIES + 1);
    // This task can now come before those that would be in the batch twice.
    if (this.ranked?.tier) this.ranked = undefined;
  }
}
